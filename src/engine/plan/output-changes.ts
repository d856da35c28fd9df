import { asManifestError } from '../../manifest/eval/tracker.ts';
import { Diagnostics } from '../../model/diagnostic.ts';
import { hasUnknown, type Value } from '../../model/value.ts';
import { equal, own } from '../../util/json.ts';
import type { Session } from '../desired/session.ts';
import { outputOf, type PlannedOutput } from './planner.ts';
import { type ShownField, showSetting } from './show-field.ts';

export interface OutputChange extends ShownField {
  /** It only catches up with the host, as when a guest has got its address. That is no work for an apply to do. */
  readonly followsHost: boolean;
}

/** The outputs that an apply would record differently. One that is unknown counts only if the plan changes something. */
export function outputChanges(
  { snapshot, recorded }: Session,
  planned: ReadonlyMap<string, PlannedOutput>,
  hasChanges: boolean,
): OutputChange[] {
  return [...new Set([...planned.keys(), ...Object.keys(snapshot.outputs)])].flatMap((name) => {
    const [before, after] = [own(snapshot.outputs, name), planned.get(name)];
    if (hasUnknown(after?.value) ? !hasChanges : equal(before, after)) return [];
    const fromRecords = after && new Diagnostics().attempt(() => asManifestError(() => outputOf(recorded.root, name)));
    const sensitive = before?.sensitive || after?.sensitive;
    return {
      ...showSetting(name, (before?.value ?? null) as Value, after?.value ?? null, sensitive),
      followsHost: !hasChanges && before !== undefined && equal(before, fromRecords),
    };
  });
}
