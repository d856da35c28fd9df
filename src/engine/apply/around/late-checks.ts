/** Makes the checks that needed a value which the plan did not have. */
import type { Diagnostic } from '../../../model/diagnostic.ts';
import { UserError } from '../../../util/errors.ts';
import { groupBy } from '../../../util/json.ts';
import type { Desired } from '../../desired/desired.ts';
import { describeTrial, judge, type Trial } from '../../plan/checks/checks.ts';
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

  private verdictOn(trial: Trial, desired?: Desired) {
    const { resolver } = this;
    const valuesAt = (at: string) =>
      at === desired?.address ? { ...resolver.valuesAt(at), spec: desired.spec } : resolver.valuesAt(at);
    resolver.refresh();
    return judge(trial, { evaluation: resolver.evaluation, valuesAt });
  }

  /** With `isLast`, a check that is still unknown fails, since there is no later chance. */
  private failuresAt(address: string, isLast: boolean, desired?: Desired): Diagnostic[] {
    return (this.byAddress.get(address) ?? []).flatMap((trial) => {
      const verdict = this.verdictOn(trial, desired);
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

  /** For a step that may come before all is known, such as the delete in a replacement. Only a check that has failed stops it. */
  beforeEarlyStep(address: string): void {
    this.enforce(this.failuresAt(address, !this.resolver.plan.decisions.has(address)), false);
  }

  /** Those on the whole stack belong to no step. What one of them reads may have been left out of this run. */
  atTheEnd(): Diagnostic[] {
    return (this.byAddress.get(undefined) ?? []).flatMap((trial): Diagnostic | [] => {
      const verdict = this.verdictOn(trial);
      if (verdict !== 'unknown') return verdict === 'passes' ? [] : verdict;
      const message = `${describeTrial(trial, 'was not made')}: it reads a value that this run has not given`;
      return { severity: 'warning', message, place: trial.check.place };
    });
  }
}
