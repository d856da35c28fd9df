/** Reads the user's SSH config on a machine that has no OpenSSH to ask. */
import { readdirSync } from 'node:fs';
import { join, resolve } from 'node:path';
import SshConfig from 'ssh-config';
import { inHome } from '../../util/account.ts';
import { expandHome } from '../../util/directories.ts';
import { messageOf, UserError } from '../../util/errors.ts';
import type { SshAddress } from './address.ts';
import { readIfReadable, wildcardSource, wordsOf } from './tools.ts';

const MOST_NESTED_INCLUDES = 16;
/** The criteria of Match that the library evaluates. */
const PLAIN_MATCH = /^((all|final|(host|originalhost|user|localuser)[\s=]+\S+)\s*)+(#.*)?$/i;

function namesIn(folder: string): string[] {
  try {
    return readdirSync(folder).sort();
  } catch {
    return [];
  }
}

function expandWildcards(pattern: string): string[] {
  const descend = (folder: string, part: string) => {
    if (!/[*?]/.test(part)) return [join(folder, part)];
    const wanted = new RegExp(`^${part.startsWith('.') ? '' : '(?!\\.)'}${wildcardSource(part)}$`);
    return namesIn(folder).flatMap((name) => (wanted.test(name) ? [join(folder, name)] : []));
  };
  return pattern.split('/').reduce((folders, part) => folders.flatMap((folder) => descend(folder, part)), ['/']);
}

/** Returns the options for this host by their lower-case names, in the order that they were set. */
export function readConfigFile({ host, user }: SshAddress, notice: (message: string) => void): Map<string, string[]> {
  const folder = inHome('.ssh');
  if (!folder) return new Map();
  const lines: string[] = [];
  const compute = (...more: string[]) =>
    SshConfig.parse([...lines, ...more].join('\n')).compute({ Host: host, User: user }, { matchExec: false });

  // The library does not follow Include, so each included file is put in its place.
  const read = (file: string, outerSection: string, depth: number) => {
    if (depth > MOST_NESTED_INCLUDES) throw new Error(`${file} includes itself`);
    let section = outerSection;
    for (const [at, line] of (readIfReadable(file) ?? '').split(/\r?\n/).entries()) {
      const [, word = '', value = ''] = /^\s*(\w+)[\s=]+(.*?)\s*$/.exec(line) ?? [];
      const keyword = word.toLowerCase();
      const skip = () =>
        notice(`${file}:${at + 1}: this ${word} is skipped, because it needs OpenSSH to be installed.`);
      if (keyword === 'host' || keyword === 'match') {
        const isReadable = keyword === 'host' || PLAIN_MATCH.test(value);
        if (!isReadable) skip();
        section = isReadable ? line : 'Host !*';
        lines.push(section);
      } else if (keyword === 'include') {
        if (!compute('SectionApplies yes').SectionApplies) continue;
        for (const pattern of wordsOf(value.replace(/\s#.*/, '')))
          for (const included of expandWildcards(resolve(folder, expandHome(pattern)))) {
            read(included, section, depth + 1);
            lines.push(section);
          }
      } else if (keyword === 'canonicalizehostname') {
        if (!/^(no|false)/i.test(value) && compute('SectionApplies yes').SectionApplies) skip();
      } else if (keyword) {
        // The library takes two spellings for two options, and needs these ones for Match.
        lines.push(`${{ hostname: 'HostName', user: 'User' }[keyword] ?? keyword} ${value}`);
      }
    }
  };

  try {
    read(join(folder, 'config'), 'Host *', 0);
    return new Map(Object.entries(compute()).map(([key, value]) => [key.toLowerCase(), [value].flat().map(String)]));
  } catch (error) {
    throw new UserError(`cannot read the SSH config: ${messageOf(error)}`, `Check ${join(folder, 'config')}.`);
  }
}
