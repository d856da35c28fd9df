import type { Status } from '../../state/records.ts';

export type Activity = 'prepare' | 'import' | 'create' | 'update' | 'resume' | 'detach' | 'delete' | 'forget';

interface About {
  readonly address: string;
  readonly action: Activity;
}

export interface Failure extends About {
  readonly type: 'failed';
  /** It was stopped by a signal, and nothing went wrong. */
  readonly interrupted?: true;
  readonly step?: string;
  readonly message: string;
  readonly remedy?: string;
  /** How the state now has it. Absent when nothing was left. */
  readonly status?: Status;
}

export type ApplyEvent =
  | (About & { readonly type: 'started' })
  | (About & { readonly type: 'step'; readonly step: string })
  | (About & { readonly type: 'progress'; readonly message: string })
  | (About & { readonly type: 'done'; readonly elapsedMs: number })
  | (About & { readonly type: 'skipped' })
  | Failure;
