import { setMaxListeners } from 'node:events';
import type { Gate } from '../../model/impact.ts';
import { redactOutput } from '../../model/redaction.ts';
import type { RecordedChange } from '../../state/history.ts';
import type { Commit, LockedState } from '../../state/store.ts';
import { messageOf, remedyOf, UserError } from '../../util/errors.ts';
import type { Session } from '../desired/session.ts';
import type { ExtrasByKey } from '../plan/extras.ts';
import type { RecordIndex } from '../records/record-index.ts';
import type { ApplyEvent } from './events.ts';
import { rescueToFile } from './rescue.ts';

/** The limits of what the user has agreed to, beyond each operation's own impact. */
export interface Approved extends Gate {
  readonly extras: ExtrasByKey;
  readonly blank: ReadonlySet<string>;
  /** The keys of the kept objects that the plan counts on having expired. */
  readonly expiring?: readonly string[];
}

/** What all the operations of one apply share. */
export class Run {
  private readonly abortController = new AbortController();
  /** No step starts once this aborts: on an interrupt, or when the state cannot be written. */
  readonly signal = this.abortController.signal;
  /** Whether this run has tried to commit anything. */
  written = false;
  /** Set once the state cannot be written. */
  broken?: UserError;
  private cause?: unknown;
  private readonly unwritten: RecordedChange[] = [];
  private rescueFile?: string;

  constructor(
    readonly session: Session,
    readonly records: RecordIndex,
    private readonly state: LockedState,
    private readonly show: (event: ApplyEvent) => void,
    private readonly rescue = rescueToFile(),
    readonly approved: Approved = { extras: new Map(), blank: new Set() },
  ) {
    const { signal } = session.hosts.environment;
    setMaxListeners(0, this.signal);
    if (signal.aborted) this.abortController.abort(signal.reason);
    signal.addEventListener('abort', () => this.abortController.abort(signal.reason), { once: true });
    state.lost?.addEventListener('abort', () => this.stopOnStateError(state.lost?.reason), { once: true });
  }

  /** Progress is masked here, because a display may cut a line in the middle of a secret. */
  emit(event: ApplyEvent): void {
    this.show(event.type === 'progress' ? { ...event, message: redactOutput(event.message) } : event);
  }

  /** Adds to the history with the next commit, so that it costs no flush of its own. */
  note(change: RecordedChange): void {
    this.unwritten.push(change);
  }

  async commit(commit: Commit): Promise<void> {
    // Update the index first, so that concurrent operations see this change while it is being written.
    this.records.apply(commit);
    try {
      if (this.broken) throw this.broken;
      this.written = true;
      await this.state.commit(this.unwritten.length > 0 ? { ...commit, changes: this.unwritten.splice(0) } : commit);
    } catch (error) {
      this.rescueFile = this.rescue(commit);
      throw this.stopOnStateError(error);
    }
  }

  /**
   * Stops the run. The first cause is the one reported. A step that ends later may add the rescue file to the remedy.
   */
  private stopOnStateError(cause: unknown): UserError {
    this.cause ??= cause;
    const saved = this.rescueFile ? ` The results that could not be saved are in ${this.rescueFile}.` : '';
    const remedy = `${remedyOf(this.cause) ?? 'Fix the cause.'} No further step was started. Apply again: that finds whatever was made.${saved}`;
    if (this.broken?.remedy !== remedy)
      this.broken = new UserError(`cannot write the state: ${messageOf(this.cause)}`, remedy);
    this.abortController.abort(this.broken);
    return this.broken;
  }
}
