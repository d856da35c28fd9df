import { link, lstat, mkdir, open, readFile, rename, rm, stat } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import * as z from 'zod';
import { claim, defineKind, known, type Observation, projectPath, reject, type Tracked } from '../../../sdk/index.ts';
import { codeOf, HostError, messageOf, UserError } from '../../../util/errors.ts';
import type { LocalClient } from '../api/client.ts';

const schema = z.strictObject({
  path: projectPath.describe('Where to write it. Missing folders are made, and stay when it is deleted.'),
  content: z.string().describe('Its text.'),
  mode: z
    .string()
    .transform((text, context) => {
      const digits = /^(?:0o?)?([4-7][0-7]{2})$/.exec(text)?.[1];
      return digits ? `0${digits}` : reject(context, 'is not a mode that its owner can read', 'Write it like 0644.');
    })
    .default('0600')
    .describe('Its permissions, in octal.'),
});

type Spec = z.output<typeof schema>;

function absentAsUndefined(error: unknown): undefined {
  if (codeOf(error) === 'ENOENT' || codeOf(error) === 'ENOTDIR') return undefined;
  throw new UserError(messageOf(error), 'Check the permissions of the file and of its folders.');
}

async function read(client: LocalClient, path: string): Promise<Observation<Spec> | undefined> {
  const status = await stat(client.absolute(path)).catch(absentAsUndefined);
  if (status && !status.isFile())
    throw new UserError(`${path} is not a plain file`, 'Move it, or choose another path.');
  const bytes = status && (await readFile(client.absolute(path)).catch(absentAsUndefined));
  if (!status || !bytes) return undefined;
  const mode = (status.mode & 0o777).toString(8).padStart(4, '0');
  return { id: path, values: { path, content: bytes.toString(), mode }, attributes: {} };
}

/**
 * The temporary file is beside the real one, so it can be moved into place. Its name holds the token, for crash
 * recovery.
 */
function temporaryPathOf(client: LocalClient, { spec, mark }: Tracked<Spec>): string {
  return join(dirname(client.absolute(spec.path)), `.vmctl-${mark.token}.tmp`);
}

/** Links the temporary file into place, which fails if the name is taken. Renames it where there are no hard links. */
async function publish(temporary: string, path: string): Promise<void> {
  try {
    await link(temporary, path);
  } catch (error) {
    if (codeOf(error) === 'EEXIST' || (await lstat(path).catch(absentAsUndefined)))
      throw new HostError('the file already exists', 'taken', 'Move it away, or take it over with "import:".');
    await rename(temporary, path);
  }
}

function refusal(error: unknown): never {
  if (error instanceof UserError) throw error;
  throw new HostError(messageOf(error), 'refused', 'Check the path, its permissions and the free space.');
}

/** Writes atomically: readers never see part of the content, or a secret with loose permissions. */
async function write(client: LocalClient, object: Tracked<Spec>, spec: Spec, place: typeof publish): Promise<void> {
  const temporary = temporaryPathOf(client, object);
  try {
    await mkdir(dirname(temporary), { recursive: true });
    await rm(temporary, { force: true });
    const handle = await open(temporary, 'wx', 0o600);
    try {
      await handle.writeFile(spec.content);
      await handle.chmod(Number.parseInt(spec.mode, 8));
      await handle.sync();
    } finally {
      await handle.close();
    }
    await place(temporary, client.absolute(spec.path));
  } catch (error) {
    await rm(temporary, { force: true }).catch(() => undefined);
    refusal(error);
  }
}

export const file = defineKind<LocalClient, Spec>({
  meta: {
    name: 'local.file',
    description: 'A text file on this machine, such as an inventory or a private key.',
    schema,
    attributes: {},
    rules: { path: 'replace', content: 'none', mode: 'none' },
    removal: 'none',
    lateMs: 0,
  },

  plan: { claims: ({ path }) => [claim('file path', 'path', path)] },

  read: {
    async observe({ client }, object) {
      const found = await read(client, object.spec.path);
      if (found && object.id !== undefined) return found;
      const [temporary, named] = await Promise.all(
        [temporaryPathOf(client, object), client.absolute(object.spec.path)].map((path) =>
          lstat(path).catch(absentAsUndefined),
        ),
      );
      // A file carries no mark. Until its id is recorded, the temporary file stays as a second link, which proves that
      // vmctl wrote it. Where there are no hard links, the content must match the spec instead.
      if (found && (temporary ? temporary.ino === named?.ino : found.values.content === object.spec.content))
        return found;
      return temporary && { traces: true };
    },

    async search({ client }, nameOrId, spec) {
      const path = nameOrId ?? known(spec.path);
      const found = path === undefined ? undefined : await read(client, path);
      return found ? [found] : [];
    },

    extras: async (_, { formerSpecs }, { values }) =>
      formerSpecs.some(({ content }) => content === values.content) ? [] : [{ what: 'edits that were made by hand' }],

    async check({ client, action, spec, leaving, refuse }) {
      const path = known(spec.path);
      if ((action !== 'create' && action !== 'replace') || path === undefined || leaving.has(path)) return;
      if (!(await lstat(client.absolute(path)).catch(absentAsUndefined))) return;
      const remedy = `It is left untouched. Choose another path, delete it, or take it over with "import: ${path}".`;
      refuse({ path: ['path'], message: `${path} already exists, and this state does not track it`, remedy });
    },
  },

  write: {
    async create({ client, object, spec, make }) {
      await make('write', async () => {
        await write(client, object, spec, publish);
        return spec.path;
      });
      await rm(temporaryPathOf(client, object), { force: true }).catch(refusal);
    },

    update: ({ client, object, spec, step }) => step('write', () => write(client, object, spec, rename)),

    delete: ({ client, object, step }) =>
      step('delete', async () => {
        await rm(temporaryPathOf(client, object), { force: true }).catch(refusal);
        if (object.id !== undefined) await rm(client.absolute(object.spec.path), { force: true }).catch(refusal);
      }),
  },
});
