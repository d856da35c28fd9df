import { importObject } from '../../engine/actions/takeover.ts';
import { spellings } from '../../engine/desired/compare.ts';
import { normaliseAddress } from '../../model/address.ts';
import { hasUnknown } from '../../model/value.ts';
import { UserError } from '../../util/errors.ts';
import type { Handler } from '../definitions/command.ts';
import { reportDiagnostics } from '../planning.ts';
import { openProject } from '../project-access.ts';
import { withLockedSession } from './converge.ts';

export interface ImportFlags {
  readonly generate?: boolean;
  readonly out?: string;
}

export const importCommand: Handler<ImportFlags> = async (invocation, typed, nameOrId) => {
  const { options, out } = invocation;
  if (options.generate && nameOrId === undefined) return (await import('./generate.ts')).generate(invocation, typed);
  if (options.generate || options.out !== undefined || !typed || !nameOrId) {
    throw new UserError(
      'import takes an address and the name or id of an existing object, or else --generate',
      'Write "vmctl import ADDRESS NAME", or "vmctl import --generate [PROVIDER] [--out FILE]".',
    );
  }
  const address = normaliseAddress(typed);
  return withLockedSession(invocation, await openProject(options), `import ${address}`, async (session, state) => {
    const { decisions, caveats } = await importObject(session, state, address, nameOrId);
    const warnings = caveats.map((message) => ({ address, message }));
    for (const { desired, prior, changes } of decisions) {
      out.prose(`Imported ${prior?.id} as ${desired.address}.`);
      // An unknown stands for something that may be imported next.
      const differing = changes.filter(({ after }) => !hasUnknown(after));
      const fields = [...new Set(differing.map(({ path }) => spellings(desired.kind, path)[0]))].join(', ');
      const fate = differing.some(({ effect }) => effect === 'replace') ? 'REPLACE' : 'update';
      const message = `it differs from the manifest in ${fields}, so the next apply would ${fate} it`;
      if (fields) warnings.push({ address: desired.address, message });
    }
    reportDiagnostics(
      invocation,
      warnings.map((warning) => ({ severity: 'warning', ...warning })),
    );
    return 0;
  });
};
