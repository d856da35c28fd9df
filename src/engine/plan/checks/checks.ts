/** Runs the `checks` of the manifest and of `--policy`. */
import { type Evaluation, ModuleCall, type Scope } from '../../../manifest/eval/evaluation.ts';
import { asManifestError } from '../../../manifest/eval/tracker.ts';
import { evaluate } from '../../../manifest/expr/evaluate.ts';
import type { Names } from '../../../manifest/expr/interpreter.ts';
import { withNames } from '../../../manifest/expr/interpreter.ts';
import { mentions } from '../../../manifest/load/check-references.ts';
import { allChecks, type CheckDeclaration } from '../../../manifest/load/declarations.ts';
import type { Node } from '../../../manifest/yaml/node.ts';
import { type Diagnostic, Diagnostics, ManifestError } from '../../../model/diagnostic.ts';
import { formatPlace } from '../../../model/source-location.ts';
import { asBoolean, revealed, typeName, Unknown } from '../../../model/value.ts';
import type { Project } from '../../desired/project.ts';
import type { ResourceValues } from '../../desired/resource-values.ts';
import { nameSome } from '../trash/expiry.ts';
import type { Subject } from './subject.ts';

/** One check on one object, or on the whole stack. */
export interface Trial {
  readonly check: CheckDeclaration;
  /** The module instance that declares it, which is empty for the top level. Undefined for a policy. */
  readonly module?: string;
  readonly subject?: Subject;
}

export interface CheckScope {
  readonly evaluation: Evaluation;
  valuesAt(address: string): ResourceValues | undefined;
}

export function hasChecks({ manifest, policies }: Project): boolean {
  return policies.length + allChecks(manifest).length > 0;
}

const reads = ({ when, assert }: CheckDeclaration, name: string) => mentions([when, assert], name);

function covers({ kinds }: CheckDeclaration, kind: string): boolean {
  return kinds?.some(({ name }) => (name.endsWith('.*') ? kind.startsWith(name.slice(0, -1)) : name === kind)) ?? true;
}

function scopesIn(scope: Scope, diagnostics: Diagnostics): Scope[] {
  const calls = [...scope.module.resources.values()].filter(({ module }) => module && allChecks(module).length > 0);
  const instances = calls.flatMap((call) => diagnostics.attempt(() => scope.expand(call).instances) ?? []);
  return [scope, ...instances.flatMap((one) => (one instanceof ModuleCall ? scopesIn(one.inner, diagnostics) : []))];
}

/** A check that does not look at `change` is about what should exist, so it never stands in the way of a removal. */
export function trialsOf(
  { policies }: Project,
  { root }: Evaluation,
  subjects: readonly Subject[],
  only?: 'policy on changes' | 'changes' | 'values',
): Trial[] {
  const declared = (only === 'policy on changes' ? [] : scopesIn(root, new Diagnostics())).flatMap(
    ({ module, caller }) => [...module.checks.values()].map((check) => ({ check, module: caller?.address ?? '' })),
  );
  return [...declared, ...policies.map((check) => ({ check, module: undefined }))].flatMap(
    ({ check, module }): Trial[] => {
      const isOfChange = reads(check, 'change');
      const isWanted = only === undefined || (only === 'values' ? !isOfChange : isOfChange);
      if (!isWanted) return [];
      if (!check.kinds && !isOfChange && !reads(check, 'self')) return [{ check, module }];
      return subjects
        .filter(
          ({ kind, address, place }) =>
            covers(check, kind) && (place || isOfChange) && (!module || address.startsWith(`${module}.`)),
        )
        .map((subject) => ({ check, module, subject }));
    },
  );
}

function namesFor({ module, subject }: Trial, { evaluation, valuesAt }: CheckScope): Names {
  const { root, instances } = evaluation;
  const call = instances.get(module ?? '');
  const own = call instanceof ModuleCall ? call.inner.names : root.names;
  // A policy sees no variable, local or other resource, so that no manifest can pass it by setting one.
  const names =
    module === undefined
      ? { ...own, lookup: (name: string) => (name === 'stack' ? own.lookup(name) : undefined) }
      : own;
  return subject ? withNames(names, { self: subject.self(evaluation, valuesAt), change: subject.change }) : names;
}

function truthOf(node: Node, names: Names, key: string): boolean | Unknown {
  const value = revealed(evaluate(node, names));
  const truth = value instanceof Unknown ? value : asBoolean(value);
  if (truth !== undefined) return truth;
  throw new ManifestError(
    `${key} must be true or false, not ${typeName(value)}`,
    node.place,
    'Write an expression, as in ${{ self.vcpus <= 16 }}.',
  );
}

export function describeTrial({ check, subject }: Trial, verdict: string): string {
  return `check "${check.name}" ${verdict}${subject ? ` for ${subject.address}` : ''}`;
}

/** Returns the failure, or `unknown` if it depends on a value that is not known yet. One that cannot be evaluated fails. */
export function judge(trial: Trial, scope: CheckScope): Diagnostic | 'passes' | 'unknown' {
  const { check, subject } = trial;
  const { severity } = check;
  try {
    return asManifestError(() => {
      const names = namesFor(trial, scope);
      const applies = check.when ? truthOf(check.when, names, 'when') : true;
      if (applies instanceof Unknown) return 'unknown';
      const holds = !applies || truthOf(check.assert, names, 'assert');
      if (holds !== false) return holds === true ? 'passes' : 'unknown';
      // A message that is secret or unknown is left out.
      const text = check.message && evaluate(check.message, names);
      const message = describeTrial(trial, 'fails') + (typeof text === 'string' ? `: ${text.trim()}` : '');
      const remedy = subject?.place ? `The check is at ${formatPlace(check.place)}.` : undefined;
      return { severity, message, remedy, place: subject?.place ?? check.assert.place };
    });
  } catch (error) {
    if (!(error instanceof ManifestError)) throw error;
    const message = `${describeTrial(trial, 'cannot be evaluated')}: ${error.message}`;
    return { severity, message, remedy: error.remedy, place: error.place ?? check.place };
  }
}

/** Reports every failure. Returns the trials that must wait until apply. */
export function runChecks(trials: readonly Trial[], scope: CheckScope, diagnostics: Diagnostics): Trial[] {
  return trials.filter((trial) => {
    const verdict = judge(trial, scope);
    if (typeof verdict === 'object') diagnostics.add(verdict);
    return verdict === 'unknown';
  });
}

export function lateCheckNotices(late: readonly Trial[]): Diagnostic[] {
  const message = `these checks need values that only the apply gives, and are made then: ${nameSome(late.map(({ check }) => check.name))}`;
  return late.length > 0 ? [{ severity: 'notice', message }] : [];
}
