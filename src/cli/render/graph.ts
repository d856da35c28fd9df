import type { Graph } from '../../engine/index.ts';

export function toDot({ nodes, edges }: Graph): string {
  const quote = (text: string) => `"${text.replace(/["\\]/g, '\\$&').replaceAll('\n', '\\n')}"`;
  const label = (text: string) => `[label=${quote(text.replaceAll('&', '&amp;'))}]`;
  return [
    'digraph vmctl {',
    '  rankdir=RL;',
    '  node [shape=box];',
    ...nodes.map(({ address, kind }) => `  ${quote(address)} ${label(`${address}\n${kind}`)};`),
    ...edges.map(({ from, to, reason }) => `  ${quote(from)} -> ${quote(to)} ${label(reason)};`),
    '}',
  ].join('\n');
}

export function toMermaid({ nodes, edges }: Graph): string {
  const ids = new Map(nodes.map(({ address }, at) => [address, `n${at}`]));
  const escaped = (text: string) =>
    text.replace(/[^\p{L}\p{N} _.,[\]-]/gu, (character) => `#${character.codePointAt(0)};`);
  return [
    'flowchart RL',
    ...nodes.map(({ address, kind }) => `  ${ids.get(address)}["${escaped(address)}<br>${escaped(kind)}"]`),
    ...edges.map(({ from, to, reason }) => `  ${ids.get(from)} -->|"${escaped(reason)}"| ${ids.get(to)}`),
  ].join('\n');
}
