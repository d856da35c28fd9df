import * as z from 'zod';
import { defineDriver } from '../../engine/contract.ts';
import { projectPath } from '../../manifest/fields.ts';
import { LocalClient } from './client.ts';
import { command } from './command.ts';
import { file } from './file.ts';
import { password } from './password.ts';
import { random } from './random.ts';
import { sshKey } from './ssh-key.ts';

const settings = z.strictObject({
  directory: projectPath.default('.').describe("The folder that stands in for the project's in relative paths."),
});

export const local = defineDriver<LocalClient, z.output<typeof settings>>({
  name: 'local',
  description: 'Files, commands and generated values on the machine that runs vmctl.',
  settings,
  kinds: [file, random, password, sshKey, command],
  locate: ({ directory }) => ({
    endpoint: directory === '.' ? 'local' : `local:${directory}`,
    remember: { directory },
  }),
  connect: async ({ directory }) => new LocalClient(directory),
});
