import { generateManifest, importResource } from '../../engine/index.ts';
import { UserError } from '../../util/errors.ts';
import type { Handler } from '../definitions/command.ts';
import { actionContext } from '../engine-inputs.ts';
import type { Invocation } from '../invocation.ts';
import { reportDiagnostics } from '../render/diagnostics.ts';

interface ImportFlags {
  readonly generate?: boolean;
  readonly out?: string;
}

async function generate(invocation: Invocation<ImportFlags>, provider: string | undefined): Promise<number> {
  const { options, out, err } = invocation;
  const request = { provider, out: options.out, environmentNames: Object.keys(process.env) };
  const manifest = await generateManifest(actionContext(invocation), request);
  if (!manifest) {
    err.prose('There is nothing to import: the state tracks all that was found.');
    return 0;
  }
  const { text, resourceCount, path } = manifest;
  if (path === undefined) out.verbatim(text.trimEnd());
  else err.prose(`Wrote ${resourceCount} resources to ${path}. Nothing is imported until you apply them.`);
  return 0;
}

export const importCommand: Handler<ImportFlags> = async (invocation, addressOrProvider, nameOrId) => {
  const { options, out, err } = invocation;
  if (options.generate && nameOrId === undefined) return generate(invocation, addressOrProvider);
  if (options.generate || options.out !== undefined || !addressOrProvider || !nameOrId) {
    throw new UserError(
      'import takes an address and the name or id of an existing object, or else --generate',
      'Write "vmctl import ADDRESS NAME", or "vmctl import --generate [PROVIDER] [--out FILE]".',
    );
  }
  const { imported, warnings } = await importResource(actionContext(invocation), addressOrProvider, nameOrId);
  for (const { id, address } of imported) out.prose(`Imported ${id} as ${address}.`);
  reportDiagnostics(err, warnings);
  return 0;
};
