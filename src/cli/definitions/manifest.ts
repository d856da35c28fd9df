import { type Command, Option } from 'commander';
import { withJson, withPolicy, withVariables } from '../options.ts';
import { add } from './command.ts';

export function addManifestCommands(program: Command): void {
  const validate = add(
    program,
    'validate',
    'check the manifests, with no host',
    'validate -C examples/two-networks',
    async () => (await import('../commands/validate.ts')).validate,
  );
  withPolicy(withJson(withVariables(validate)));

  const graph = add(
    program,
    'graph',
    'print what needs what, and why',
    'graph | dot -Tsvg > graph.svg',
    async () => (await import('../commands/graph.ts')).graph,
  );
  withJson(withVariables(graph)).addOption(
    new Option('--format <format>', 'the notation').choices(['dot', 'mermaid']).default('dot'),
  );

  const explain = add(
    program,
    'explain [topic]',
    'describe a kind, a field, a driver or a function',
    'explain libvirt.domain.disks',
    async () => (await import('../commands/explain.ts')).explain,
  );
  withJson(explain);
}
