import { defineDriver } from '../../sdk/index.ts';
import { LocalClient } from './api/client.ts';
import { locate, type Settings, settings } from './api/settings.ts';
import { command } from './kinds/command.ts';
import { file } from './kinds/file.ts';
import { password } from './kinds/password.ts';
import { random } from './kinds/random.ts';
import { sshKey } from './kinds/ssh-key.ts';

export const driver = defineDriver<LocalClient, Settings>({
  name: 'local',
  description: 'Files, commands and generated values on the machine that runs vmctl.',
  settings,
  kinds: [file, random, password, sshKey, command],
  locate,
  connect: async ({ directory }) => new LocalClient(directory),
});
