import type { Command } from 'commander';
import { positiveInteger, withJson } from '../options.ts';
import { add, declare } from './command.ts';

export function addCacheCommands(program: Command): void {
  const commands = () => import('../commands/cache.ts');
  const cache = declare(program, 'cache', 'see and clear the downloaded images', 'cache list');
  withJson(add(cache, 'list', 'list the cached images', 'cache list', async () => (await commands()).list));
  withJson(
    add(
      cache,
      'prune',
      'remove unfinished downloads, and images that have not been used lately',
      'cache prune --all',
      async () => (await commands()).prune,
    ),
  )
    .option('--unused-days <n>', 'keep what was used in this many days', positiveInteger, 30)
    .option('--all', 'keep nothing');
}
