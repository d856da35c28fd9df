import { expect, onTestFinished, test, vi } from 'vitest';
import { renderDiagnostics } from '../../src/cli/render/diagnostics.ts';
import { fold } from '../../src/cli/render/fold.ts';
import { Output } from '../../src/cli/render/output.ts';
import { concealCredentials } from '../../src/model/redaction.ts';

/** What `write` puts on a terminal that is so wide, or else in a log. */
function printed(columns: number | undefined, write: (output: Output) => void) {
  vi.stubEnv('TERM', 'xterm');
  onTestFinished(() => void vi.unstubAllEnvs());
  let text = '';
  const stream = { isTTY: columns !== undefined, columns, writable: true, write: (more) => (text += more) };
  write(new Output(stream as never, false));
  return text;
}

test.each([
  ['breaks between words, and indents', '  one two three four five six', '  one two three four\n    five six'],
  ['keeps a command whole', 'now please run "vmctl plan".', 'now please run\n  "vmctl plan".'],
  ['breaks a quotation that no line holds', '"one two three four five"', '"one two three four\n  five"'],
  ['keeps a long path whole', 'see /var/lib/libvirt/images/a now', 'see\n  /var/lib/libvirt/images/a\n  now'],
  ['counts no colours', '\x1b[31merror:\x1b[0m one two three', '\x1b[31merror:\x1b[0m one two three'],
])('folding %s', (_, text, folded) => expect(fold(text, 20)).toBe(folded));

test('a log keeps each message on one line', () => {
  const message = 'word '.repeat(40).trim();
  expect(printed(undefined, (output) => output.prose(message))).toBe(`${message}\n`);
});

test('a secret is masked even where a line would break within it', () => {
  concealCredentials({ OS_PASSWORD: 'correct horse battery' });
  expect(printed(30, (output) => output.prose('the host said: correct horse battery'))).toBe(
    'the host said: (sensitive)\n',
  );
});

test('the excerpt of a long line fits the terminal, with its marks under the culprit', () => {
  const text = `a: { ${'b: 1, '.repeat(15)}culprit: 2, ${'c: 3, '.repeat(15)}}\n`;
  const place = { file: { name: 'vmctl.yaml', text }, offset: text.indexOf('culprit'), length: 7 };
  const diagnostics = [{ severity: 'error', message: 'wrong', place }] as never;
  const [, , line, marks] = printed(80, (output) => output.prose(renderDiagnostics(diagnostics, output))).split('\n');
  expect([line.length, line.slice(marks.indexOf('^'), marks.length)]).toEqual([80, 'culprit']);
});
