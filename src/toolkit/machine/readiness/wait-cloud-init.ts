import { OutputTail } from '../../../model/output-tail.ts';
import type { GuestShell } from '../../../sdk/index.ts';
import { CannotProbe } from '../../../util/errors.ts';
import { GuestFailure, NotYet, tailOf } from './watch.ts';

/**
 * cloud-init is not asked while systemd is still booting towards it: each question starts Python, which slows a small
 * guest, and early in the boot some versions take themselves for disabled.
 *
 * Its status is in /run. Where that outlives a boot, a result that is older than process 1 is of an earlier boot.
 */
const ASK = `command -v cloud-init >/dev/null || exit 127
if [ /sbin/init -ef /lib/systemd/systemd ] && [ ! -e /run/cloud-init/result.json ]; then
  case $(systemctl is-system-running 2>/dev/null) in running | degraded) ;; *) echo 'status: booting'; exit ;; esac
fi
if [ -e /run/cloud-init/result.json ] && [ -r /proc/1/stat ] && [ "$(stat -f -c %T /run/cloud-init)" != tmpfs ]; then
  booted=$(($(sed -n 's/^btime //p' /proc/stat) + $(sed 's/.*) //' /proc/1/stat | cut -d ' ' -f 20) / 100))
  if [ "$(stat -L -c %Y /run/cloud-init/result.json)" -lt "$booted" ]; then echo 'status: not run in this boot'; exit; fi
fi
cloud-init status --long`;
/** sudo has a PATH of its own. */
const ASK_AS_ROOT = 'sudo -n -- "$(command -v cloud-init)" status --long';
const NOT_INSTALLED = 127;
/** Since cloud-init 23.4. */
const RECOVERABLE_ERRORS = 2;
const SEE_LOG =
  'See /var/log/cloud-init-output.log in the guest. First-boot data runs once: fix it there by hand. Editing it, or --replace, deletes the disks that the machine owns.';

async function ask(script: string, shell: GuestShell, signal: AbortSignal) {
  // The status is read from the text as it came, since a secret may be a word such as "done".
  let start = '';
  const printed = new OutputTail();
  const output = (more: string, stream?: string) => {
    if (stream !== 'stderr') start = (start + more).slice(0, 65_536);
    printed.add(more, stream);
  };
  const exit = await shell.exec({ argv: ['/bin/sh', '-c', script], signal, output });
  const text = printed.all();
  return {
    exit,
    status: /^status: *(.*)$/m.exec(start)?.[1]?.trim(),
    extended: /^extended_status: *(.*)$/m.exec(start)?.[1] ?? '',
    details: tailOf(text.replace(/^(status|extended_status|boot_status_code|last_update|time):.*$/gm, ''), 20),
    wasDenied: /PermissionError|Permission denied/.test(text),
  };
}

/** Some images let only root read cloud-init's files. sudo is not tried first, since it logs each refusal. */
async function askWithRights(shell: GuestShell, signal: AbortSignal) {
  const asUser = await ask(ASK, shell, signal);
  if (asUser.status || !asUser.wasDenied) return asUser;
  const asRoot = await ask(ASK_AS_ROOT, shell, signal);
  if (asRoot.status) return asRoot;
  throw new CannotProbe(
    `cloud-init tells its status only to root, and sudo did not help:\n${asRoot.details}`,
    'Log in as a user who has sudo without a password. Or wait for "command: test -e /run/cloud-init/result.json", which does not notice errors.',
  );
}

/** Returns the warnings of a degraded run, or undefined after a clean one. Throws `NotYet` while it is still running. */
export async function askCloudInit(shell: GuestShell, signal: AbortSignal): Promise<string | undefined> {
  const { exit, status, extended, details } = await askWithRights(shell, signal);
  if (exit === NOT_INSTALLED || status === 'disabled') {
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
