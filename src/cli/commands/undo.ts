import { emptyTrash, listTrash, type UndoResult, undoLastRun } from '../../engine/index.ts';
import { normaliseAddress } from '../../model/address.ts';
import { roughSize } from '../../util/units.ts';
import type { Handler } from '../definitions/command.ts';
import { actionContext } from '../engine-inputs.ts';
import { renderTable, renderTime } from '../render/values.ts';
import { exitStatusOf, requestFor } from '../review.ts';

function closingWords({ differences }: UndoResult): string {
  if (differences?.length === 0) return 'The manifest on disk is the one that is now in force.';
  const again = 'Unless you revert it, the next apply makes the same changes again.';
  if (differences) return `The manifest on disk now differs from the hosts (${differences.join(', ')}). ${again}`;
  return `The manifest on disk may now differ from the hosts, as "vmctl plan" shows. ${again}`;
}

export const undo: Handler = async (invocation) => {
  const { err } = invocation;
  const undone = await undoLastRun(actionContext(invocation), {
    ...requestFor(invocation, {
      question: 'Take it back like this?',
      ifEmpty: 'Nothing is left of it to take back. Another "vmctl undo" goes a run further.',
      work: 'undo',
    }),
    announce({ command, at }, plans) {
      const why =
        plans > 1 ? ` It takes ${plans} plans, since the runs before it had applied different manifests in part.` : '';
      err.prose(`Undoing the ${command} of ${renderTime(at)}.${why}\n`);
    },
  });
  if (undone.result === 'succeeded') err.prose(`\n${closingWords(undone)}`);
  return exitStatusOf(undone);
};

export const list: Handler = async (invocation) => {
  const { options, out, err } = invocation;
  const items = await listTrash(actionContext(invocation));
  const rows = items.map(({ address, kind, bytes, since, until, unfinished }) => [
    ...[address, kind, bytes === undefined ? '-' : roughSize(bytes), renderTime(since)],
    unfinished ? 'unfinished' : until > Date.now() ? renderTime(until) : 'expired',
  ]);
  if (options.json) {
    out.json(
      items.map(({ bytes, since, until, ...item }) => ({
        ...item,
        size: bytes ?? null,
        kept_at: new Date(since).toISOString(),
        expires_at: new Date(until).toISOString(),
      })),
    );
  } else if (rows.length === 0) err.prose('The trash is empty.');
  else out.line(renderTable([['ADDRESS', 'KIND', 'SIZE', 'KEPT', 'EXPIRES'], ...rows]));
  return 0;
};

export const empty: Handler = async (invocation, ...words) => {
  const scopes = (words as string[]).map(normaliseAddress);
  const wording = { question: 'Delete all this for good?', ifEmpty: 'The trash is empty.', work: 'emptying' } as const;
  return exitStatusOf(await emptyTrash(actionContext(invocation), scopes, requestFor(invocation, wording)));
};
