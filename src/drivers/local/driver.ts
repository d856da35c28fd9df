import * as z from 'zod';
import { defineDriver, projectPath } from '../../sdk/index.ts';
import { LocalClient } from './api/client.ts';
import { command } from './kinds/command.ts';
import { file } from './kinds/file.ts';
import { password } from './kinds/password.ts';
import { random } from './kinds/random.ts';
import { sshKey } from './kinds/ssh-key.ts';

const settings = z.strictObject({
  directory: projectPath.default('.').describe("The folder that stands in for the project's in relative paths."),
});

export const driver = defineDriver<LocalClient, z.output<typeof settings>>({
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
