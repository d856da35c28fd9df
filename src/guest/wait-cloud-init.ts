import type { GuestShell } from './adapter.ts';
import { GuestFailure, NotYet, tailOf } from './watch.ts';

/** Until systemd has run its generators, some versions of cloud-init take themselves for disabled. */
const ASK = `if [ -x /lib/systemd/systemd ] && [ /sbin/init -ef /lib/systemd/systemd ]; then
  case $(systemctl is-system-running 2>/dev/null) in running | degraded) ;; *) echo 'booting: yes' ;; esac
fi
cloud-init status --long`;
const NOT_INSTALLED = 127;
/** Since cloud-init 23.4. */
const RECOVERABLE_ERRORS = 2;
const SEE_LOG =
  'See /var/log/cloud-init-output.log in the guest. First-boot data runs once: mend it, or use --replace.';

/** Gives the warnings of a degraded run, or undefined after a clean one. Throws `NotYet` while it is still running. */
export async function askCloudInit(shell: GuestShell, signal: AbortSignal): Promise<string | undefined> {
  let text = '';
  const output = (more: string) => {
    text = (text + more).slice(0, 65_536);
  };
  const exit = await shell.exec({ argv: ['/bin/sh', '-c', ASK], signal, output });
  const status = /^status: *(.*)$/m.exec(text)?.[1]?.trim();
  const extended = /^extended_status: *(.*)$/m.exec(text)?.[1] ?? '';
  const details = tailOf(
    text.replace(/^(booting|status|extended_status|boot_status_code|last_update|time):.*$/gm, ''),
    20,
  );

  if (exit === NOT_INSTALLED || (status === 'disabled' && !/^booting:/m.test(text))) {
    throw new GuestFailure(
      `cloud-init will never run: it is ${status ? `disabled\n${details}` : 'not installed'}`.trimEnd(),
      'Use an image with cloud-init and give it cloud_init data, or wait for something else.',
    );
  }
  if (status === 'error' && !extended.includes('running'))
    throw new GuestFailure(`cloud-init ended with an error:\n${details}`, SEE_LOG);
  if (status === 'done') return exit === RECOVERABLE_ERRORS || extended.includes('degraded') ? details : undefined;
  throw new NotYet(status ? `its status is "${extended || status}"` : `it gave no status:\n${details}`);
}

export function degradedFailure(warnings: string): GuestFailure {
  return new GuestFailure(`cloud-init ended degraded:\n${warnings}`, SEE_LOG);
}
