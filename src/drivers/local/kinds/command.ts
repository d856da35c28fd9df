import { existsSync } from 'node:fs';
import * as z from 'zod';
import { conceal, defineKind, projectPath, type StepContext, textLike } from '../../../sdk/index.ts';
import { HostError } from '../../../util/errors.ts';
import type { LocalClient } from '../api/client.ts';
import { launch } from '../api/process.ts';
import { triggers } from './shared/generated.ts';

const word = textLike(/^[^\0]*$/, 'A program cannot be given a NUL character.');
const words = z
  .array(word)
  .min(1)
  .refine(([program]) => program !== '', {
    message: 'has no program',
    params: { remedy: 'Name it in the first item.' },
  });

const schema = z.strictObject({
  create: words.optional().describe('The program and its arguments. No shell reads them.'),
  destroy: words
    .optional()
    .describe(
      'Runs when the resource is deleted or replaced, with the values last applied. If it is interrupted, it runs again, and a failure of that run gives only a notice.',
    ),
  environment: z
    .record(textLike(/^[a-z_]\w*$/i, 'Use letters, digits and underscores.'), word)
    .default({})
    .describe("Added to vmctl's own environment, for both commands."),
  stdin: z.string().optional().describe('Fed to both commands.'),
  directory: projectPath.default('.').describe('Where they run: by default, the folder of the manifest.'),
  on_failure: z.enum(['fail', 'continue']).default('fail').describe('What follows when a command fails.'),
  sensitive: z
    .boolean()
    .optional()
    .describe('Makes `stdout` a secret, and keeps what both commands print out of progress lines and errors.'),
  triggers,
});

type Spec = z.output<typeof schema>;

type Notes = {
  /** How far the create command got. Null once the resource has been deleted. */
  stage?: 'started' | 'finished' | null;
  stdout?: string;
  /** The destroy command was started, and did not report how it ended. Absent in the states of 0.1.0. */
  destroying?: boolean;
};

async function run(
  context: StepContext<LocalClient, Spec, Notes>,
  spec: Spec,
  which: 'create' | 'destroy',
  tolerant: boolean,
) {
  const { client, signal, progress } = context;
  const { [which]: given, environment, stdin } = spec;
  if (!given) return '';
  const wanted = client.absolute(spec.directory);
  // A module's folder may have been removed together with the module's entry in the manifest.
  const directory = which === 'destroy' && !existsSync(wanted) ? client.directory : wanted;
  try {
    if (!existsSync(directory))
      throw new HostError(`there is no folder ${spec.directory}`, 'refused', 'Check "directory".');
    const isData = which === 'create' && context.isRead('stdout');
    const shown = { stdout: !spec.sensitive && !isData, stderr: !spec.sensitive };
    return await launch({ words: given, directory, environment, stdin, signal, shown, onLine: progress });
  } catch (error) {
    if (!(error instanceof HostError) || signal.aborted || !(tolerant || spec.on_failure === 'continue')) throw error;
    context.notice(`${context.object.mark.address}: going on, although ${error.message}`);
    return '';
  }
}

export const command = defineKind<LocalClient, Spec, Notes>({
  meta: {
    name: 'local.command',
    description: 'Runs one program on this machine at create, and another at delete. Each runs at least once.',
    schema,
    attributes: { stdout: 'The last MiB that `create` printed, without its final line end.' },
    rules: {
      create: 'replace',
      destroy: 'none',
      environment: 'replace',
      stdin: 'replace',
      directory: 'none',
      on_failure: 'none',
      sensitive: 'none',
      triggers: 'replace',
    },
    removal: 'none',
    runsCommands: true,
    lateMs: 0,
  },

  plan: {
    expand(spec, { refuse, markSecret }) {
      if (spec.sensitive) markSecret('stdout');
      if (!spec.create && !spec.destroy)
        refuse({
          path: [],
          message: 'local.command needs "create" or "destroy"',
          remedy: 'Add one, as in create: [echo, hello].',
        });
      return spec;
    },
  },

  read: {
    async observe(_, { mark, spec, deleting, notes: { stage, stdout, destroying } }) {
      // Nothing tells how much an interrupted destroy command has undone.
      const beingDeleted = deleting && spec.destroy !== undefined && destroying !== false;
      if (stage === 'finished') return { id: mark.token, values: {}, attributes: { stdout }, beingDeleted };
      return stage === 'started' ? { traces: true } : undefined;
    },
  },

  write: {
    async create(context) {
      await context.make('run', async () => {
        await context.note({ stage: 'started', destroying: false });
        const stdout = await run(context, context.spec, 'create', false);
        if (context.spec.sensitive) conceal(stdout);
        await context.note({ stage: 'finished', stdout: stdout.replace(/\r?\n$/, '') });
        return context.object.mark.token;
      });
    },

    delete: (context) =>
      context.step('run', async () => {
        const { spec, notes } = context.object;
        if (!notes.stage) return;
        // After a create or a destroy that did not finish there may be nothing to undo, so a failure is tolerated.
        const tolerant = notes.stage === 'started' || notes.destroying === true;
        await context.note({ destroying: true });
        await run(context, spec, 'destroy', tolerant).catch(async (error: unknown) => {
          if (!context.signal.aborted) await context.note({ destroying: false });
          throw error;
        });
        await context.note({ stage: null });
      }),
  },
});
