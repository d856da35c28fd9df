import type { Command } from 'commander';
import { withJson, withVariables } from '../options.ts';
import { add } from './command.ts';

export function addManifestCommands(program: Command): void {
  withJson(
    withVariables(
      add(
        program,
        'validate',
        'check the manifests, with no host',
        'validate -C examples/two-networks',
        async () => (await import('../commands/validate.ts')).validate,
      ),
    ),
  );
}
