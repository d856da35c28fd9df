import type { Recovery } from '../../engine/index.ts';
import type { Options } from '../options.ts';
import type { Painter } from './output.ts';
import { shellWord } from './shell.ts';

/** Returns an import command with this run's -C and --stack. --var and --state may hold secrets, and are left out. */
function importLine({ chdir, stack }: Options, address: string, id: string): string {
  const flags = [...(chdir === '.' ? [] : ['-C', chdir]), ...(stack === 'default' ? [] : ['--stack', stack])];
  return ['vmctl', 'import', address, id, ...flags].map(shellWord).join(' ');
}

export function renderRecovery({ recovered, unproved, strays }: Recovery, options: Options, painter: Painter): string {
  const section = (title: string, lines: string[]) =>
    lines.length === 0 ? [] : [[painter.paint('bold', title), ...lines.map((line) => `  ${line}`)].join('\n')];
  const found = unproved.filter(({ candidates }) => candidates.length > 0);
  const explain = ({ address, kind, why }: Recovery['unproved'][number]) => `${address} (${kind}): ${why}`;
  const sections = [
    ...section(
      'Proved to be ours:',
      recovered.flatMap(({ address, kind, id, proof }) => [`${address} (${kind}): ${proof}`, `  ${id}`]),
    ),
    ...section(
      'Not proved. Import each that you know to be ours:',
      found
        .filter(({ broken }) => !broken)
        .flatMap((it) => [explain(it), ...it.candidates.map((id) => `  ${importLine(options, it.address, id)}`)]),
    ),
    ...section(
      'Not accepted. Delete each on the host, or import it to have it replaced:',
      found.filter(({ broken }) => broken).flatMap((it) => [explain(it), ...it.candidates.map((id) => `  ${id}`)]),
    ),
    ...section(
      'Not found, so the next apply creates them:',
      unproved.filter(({ candidates }) => candidates.length === 0).map(explain),
    ),
    ...section(
      'Marked by the lost state, but not as the manifest has them. Import or delete them:',
      strays.flatMap(({ address, kind, id }) => [`${address} (${kind})`, `  ${id}`]),
    ),
  ];
  return sections.join('\n\n') || 'The state already tracks all that the manifest declares.';
}

export function recoveryToJson({ lineage, recovered, unproved, strays }: Recovery) {
  const listed = unproved.map(({ address, kind, why, candidates, broken }) => {
    const status = broken ? 'broken' : candidates.length > 0 ? 'importable' : 'missing';
    return { address, kind, status, reason: why, candidates };
  });
  return { lineage: lineage ?? null, recovered, unproved: listed, strays };
}
