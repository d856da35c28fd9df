/** No part of a secret shows in what is quoted of a guest or a helper program, however the output is cut. */
import { once } from 'node:events';
import { expect, onTestFinished, test, vi } from 'vitest';
import { conceal } from '../../../src/model/redaction.ts';
import { processStream } from '../../../src/transport/ssh/process-stream.ts';
import { orAbort } from '../../../src/util/wait.ts';
import { machine } from './scripted.ts';

/** Only secrets hold a Q, so any piece of one shows. */
const LINES = 'Q1 Qa Qb\nQ2 Qc Qd\nQ3 Qe Qf';
const LONG = `Q${'Qx'.repeat(500)}`;
conceal([LINES, LONG]);

type Chunk = string | [text: string, stream: string];

const OUTPUTS: [string, Chunk[]][] = [
  ['several lines, a character at a time', [...`${LINES}\n`]],
  ['several lines, as a terminal prints them', [LINES.replaceAll('\n', '\r\n')]],
  ['stderr in the middle of a line', [LONG.slice(0, 9), ['warning\n', 'stderr'], `${LONG.slice(9)}\n`]],
  ['colours in the middle', [`${LONG.slice(0, 9)}\x1b[1m${LONG.slice(9)}\n`]],
  ...[2000, 16_384, 65_536, 131_072].flatMap((size): [string, Chunk[]][] => [
    [`a secret ${size} characters before the end`, [LONG, `${'.'.repeat(size - 500)}\n`]],
    [`a secret ${size} characters after the start`, [`${'\n'.repeat(size - 500)}${LONG}\n`]],
  ]),
];

/** Returns all that the user would see. */
async function shown(spec, chunks: Chunk[], end = async (_signal: AbortSignal) => 1) {
  vi.useFakeTimers({ toFake: ['Date'] });
  onTestFinished(() => void vi.useRealTimers());
  const exec = async ({ argv, output, signal }) => {
    if (argv.at(-1) === ':') return 0;
    for (const chunk of chunks) {
      // Progress is reported only every so often.
      vi.setSystemTime(Date.now() + 1000);
      output(...[chunk].flat());
    }
    return end(signal);
  };
  const { ready, timesOut, progress } = machine();
  const error = await ready(spec, { shell: { exec }, ...timesOut }).catch((one) => one);
  return [...progress, error.message].join('\n');
}

test.each(OUTPUTS)('%s', async (_, chunks) => {
  for (const spec of [{ provision: [{ run: 'x' }] }, { wait_for: { command: 'x' } }, { wait_for: 'cloud_init' }]) {
    const text = await shown(spec, chunks);
    expect(text).toContain('(sensitive)');
    expect(text).not.toContain('Q');
  }
});

test('a step that times out in the middle of a secret', async () => {
  const hang = (signal: AbortSignal) => orAbort(new Promise<number>(() => {}), signal);
  const text = await shown({ provision: [{ run: 'x', timeout: 1 }] }, ['started\n', LONG.slice(0, 50)], hang);
  expect(text).toMatch(/timed out.*started$/s);
});

test('the stderr of a ProxyCommand or of ssh', async () => {
  const script = 'printf "%s\\n%1500s\\n" "$0" end >&2; exit 1';
  const [error] = await once(processStream('sh', ['-c', script, LONG]), 'error');
  expect(error.message).toMatch(/^sh: \(sensitive\)\s+end$/);
});
