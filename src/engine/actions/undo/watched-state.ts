/** Follows the commits of a run, so that a second plan can be made under the same lock. */
import type { Outputs, Snapshot } from '../../../state/records.ts';
import type { Commit, LockedState } from '../../../state/store.ts';
import { equal } from '../../../util/json.ts';
import { RecordIndex } from '../../records/record-index.ts';

export class WatchedState implements LockedState {
  readonly records: RecordIndex;
  readonly lost?: AbortSignal;
  /** The addresses at which a step may have changed the host. */
  private readonly stepped = new Set<string>();
  private readonly before: RecordIndex;
  private outputs: Outputs;

  constructor(
    private readonly state: LockedState,
    private readonly snapshot: Snapshot,
  ) {
    this.records = new RecordIndex(snapshot.objects);
    this.before = new RecordIndex(snapshot.objects);
    this.outputs = snapshot.outputs;
    this.lost = state.lost;
  }

  /** Whether the run has left anything at the address that an undo must deal with. */
  hasChanged(address: string): boolean {
    const essence = (records: RecordIndex) => {
      const { key, unfinished } = records.current(address) ?? {};
      return [key, unfinished];
    };
    return this.stepped.has(address) || !equal(essence(this.before), essence(this.records));
  }

  /** Unlike that of the store, this returns the state as it is now. */
  async read(): Promise<Snapshot> {
    return { ...this.snapshot, objects: this.records.all(), outputs: this.outputs };
  }

  commit(commit: Commit): Promise<void> {
    const { journal, outputs = this.outputs } = commit;
    this.records.apply(commit);
    this.outputs = outputs;
    if (journal?.event === 'done' || journal?.event === 'unknown') this.stepped.add(journal.address);
    return this.state.commit(commit);
  }

  expectSecrets(): void {
    this.state.expectSecrets();
  }

  release(): Promise<void> {
    return this.state.release();
  }
}
