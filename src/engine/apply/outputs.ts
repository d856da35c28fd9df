import { Diagnostics } from '../../manifest/diagnostic.ts';
import { asManifestError } from '../../manifest/tracker.ts';
import { isCurrent, type Outputs } from '../../state/records.ts';
import { Ledger } from '../ledger.ts';
import { outputOf } from '../planner.ts';
import { recordedEvaluation, type Session } from '../session.ts';

/** None once everything has gone. Until then, those that are not computed from something that went. */
export function outputsAfterDestroy({ snapshot, project }: Session, ledger: Ledger): Outputs {
  if (ledger.all().every(({ phase }) => phase === 'abandoned')) return {};
  const gone = new Set(
    snapshot.objects.filter((it) => isCurrent(it) && !ledger.current(it.address)).map((it) => it.address),
  );
  // Lenient, since destroy needs no variable values.
  const recorded = recordedEvaluation({ ...project, lenient: true }, new Ledger(snapshot.objects));
  const stands = (name: string) => {
    const follow = () => new Diagnostics().attempt(() => asManifestError(() => outputOf(recorded.root, name)));
    return [...recorded.tracker.track(follow).reads].every((address) => !gone.has(address));
  };
  return Object.fromEntries(Object.entries(snapshot.outputs).filter(([name]) => stands(name)));
}
