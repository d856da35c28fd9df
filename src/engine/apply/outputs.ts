import { asManifestError } from '../../manifest/eval/tracker.ts';
import { Diagnostics } from '../../model/diagnostic.ts';
import { isCurrent, isManaged, type Outputs } from '../../state/records.ts';
import { recordedEvaluation, type Session } from '../desired/session.ts';
import { outputOf } from '../plan/planner.ts';
import { RecordIndex } from '../records/record-index.ts';

/**
 * No outputs are left once every object is gone. After a partial destroy, those that read no deleted resource are kept.
 */
export function outputsAfterDestroy({ snapshot, project }: Session, records: RecordIndex): Outputs {
  if (!records.all().some(isManaged)) return {};
  const gone = new Set(
    snapshot.objects.filter((it) => isCurrent(it) && !records.current(it.address)).map((it) => it.address),
  );
  // Lenient, since destroy needs no variable values.
  const recorded = recordedEvaluation({ ...project, lenient: true }, new RecordIndex(snapshot.objects));
  const isStillValid = (name: string) => {
    const follow = () => new Diagnostics().attempt(() => asManifestError(() => outputOf(recorded.root, name)));
    return [...recorded.tracker.track(follow).reads].every((address) => !gone.has(address));
  };
  return Object.fromEntries(Object.entries(snapshot.outputs).filter(([name]) => isStillValid(name)));
}
