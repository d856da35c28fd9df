/** Makes the checks that needed a value which the plan did not have. */
import type { Diagnostic } from '../../../model/diagnostic.ts';
import { UserError } from '../../../util/errors.ts';
import { groupBy } from '../../../util/json.ts';
import type { Desired } from '../../desired/desired.ts';
import { describeTrial, judge, type Trial } from '../../plan/checks/checks.ts';
import type { Operation } from '../../plan/order/operations.ts';
import type { Resolver } from '../resolve.ts';
import type { Run } from '../run.ts';

export class LateChecks {
  private readonly byAddress: Map<string | undefined, Trial[]>;

  constructor(
    private readonly run: Run,
    private readonly resolver: Resolver,
  ) {
    this.byAddress = groupBy(resolver.plan.lateChecks ?? [], ({ subject }) => subject?.address);
  }

  /** With `isLast`, a check that is still unknown fails, since there is no later chance. */
  private failuresAt(address: string | undefined, isLast: boolean, desired?: Desired): Diagnostic[] {
    const { resolver } = this;
    const valuesAt = (at: string) =>
      at === desired?.address ? { ...resolver.valuesAt(at), spec: desired.spec } : resolver.valuesAt(at);
    return (this.byAddress.get(address) ?? []).flatMap((trial) => {
      resolver.refresh();
      const verdict = judge(trial, { evaluation: resolver.evaluation, valuesAt });
      if (typeof verdict === 'object') return verdict;
      const message = `${describeTrial(trial, 'cannot be made')}: it reads a value that is not known before this step`;
      return verdict === 'unknown' && isLast
        ? { severity: trial.check.severity, message, place: trial.check.place }
        : [];
    });
  }

  private enforce(failures: readonly Diagnostic[], isLast: boolean): void {
    for (const { severity, message } of isLast ? failures : [])
      if (severity !== 'error') this.run.session.hosts.environment.notice(message);
    const errors = failures.filter(({ severity }) => severity === 'error').map(({ message }) => message);
    if (errors.length > 0)
      throw new UserError(errors.join('; '), errors.length === 1 ? failures[0]?.remedy : undefined);
  }

  beforeStep(desired: Desired): void {
    this.enforce(this.failuresAt(desired.address, true, desired), true);
  }

  /** A replacement may delete before all is known. It does not if a check of the new object has failed by then. */
  beforeDisrupting(operation: Operation): void {
    const { address } = operation;
    this.enforce(this.failuresAt(address, !this.resolver.plan.decisions.has(address)), false);
  }

  /** Those on the whole stack belong to no step. */
  atTheEnd(): Diagnostic[] {
    return this.failuresAt(undefined, false);
  }
}
