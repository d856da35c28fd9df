/** What an apply reports as it runs. The engine prints nothing itself. */
import type { Status } from '../../state/records.ts';

export type PowerCommand = 'start' | 'stop' | 'restart';

export type Activity =
  | 'prepare'
  | 'import'
  | 'create'
  | 'update'
  | 'resume'
  | 'detach'
  | 'move'
  | 'delete'
  | 'forget'
  | 'keep'
  | 'restore'
  | 'expire'
  | 'snapshot'
  | 'revert'
  | PowerCommand;

interface EventSubject {
  readonly address: string;
  readonly action: Activity;
}

export interface Failure extends EventSubject {
  readonly type: 'failed';
  /** It was stopped by a signal, and nothing went wrong. */
  readonly interrupted?: true;
  readonly step?: string;
  readonly message: string;
  readonly remedy?: string;
  /** The status of its record now. Absent if there is no record, or if the state could not be written. */
  readonly status?: Status;
}

export type ApplyEvent =
  | (EventSubject & { readonly type: 'started' })
  | (EventSubject & { readonly type: 'step'; readonly step: string })
  | (EventSubject & { readonly type: 'progress'; readonly message: string })
  | (EventSubject & { readonly type: 'done'; readonly elapsedMs: number })
  | (EventSubject & { readonly type: 'skipped' })
  | Failure;
