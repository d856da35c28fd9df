/**
 * Decides whether an address that a host shows belongs to this boot of this machine. No clock is read: a lease is
 * compared with the leases from before the start, and the host's packet count begins anew with each start.
 */
import type { Guest, Power, SeenAddress, StepContext, Tracked } from '../../sdk/index.ts';
import { cached, equal } from '../../util/json.ts';
import { bareAddress, familyOf } from './addresses.ts';
import type { GuestNotes } from './fields.ts';

export interface JudgedAddress extends SeenAddress {
  /** Why it does not count, if it does not. */
  readonly doubt?: string;
  /** As `Guest.hasSent` said of its interface. */
  readonly hasSent?: boolean;
}

/** A renewal moves the end of a lease, and so changes its key. */
function leaseKey(lease: SeenAddress): string {
  return `${lease.mac} ${bareAddress(lease)} ${lease.expires}`;
}

/** A MAC has several leases if its guests have used different client ids. */
function isSuperseded(lease: SeenAddress, shown: readonly SeenAddress[]): boolean {
  return shown.some(
    ({ mac, address, expires = 0 }) =>
      mac === lease.mac && familyOf(address) === familyOf(lease.address) && expires > (lease.expires ?? Infinity),
  );
}

/** Wraps the power primitives, so that the leases that a machine has before it boots are noted first. */
export function notingLeases(
  context: Pick<StepContext<unknown, unknown, GuestNotes>, 'object' | 'note'>,
  power: Power,
  readLeases: () => Promise<readonly SeenAddress[]>,
): Power {
  const start = async () => {
    // A guest that is restored from saved memory carries on with its lease.
    if ((await power.state()) === 'stopped') {
      const old_leases = (await readLeases()).filter(({ expires }) => expires !== undefined).map(leaseKey);
      if (!equal(old_leases, context.object.notes.old_leases ?? [])) await context.note({ old_leases });
    }
    await power.start();
  };
  return { ...power, start };
}

/** Remembers what it has been shown, so use one for a whole wait. */
export class Evidence {
  private readonly oldLeases: readonly string[];
  /** The addresses that the manifest or an earlier observation gave to this very machine. */
  private readonly ownAddresses: readonly unknown[];
  /** Addresses that were listed before the guest had sent anything. */
  private readonly leftOver = new Set<string>();
  private readonly awaitingRenewal = new Set<string>();

  constructor(
    private readonly guest: Pick<Guest, 'interfaces' | 'hasSent'>,
    object: Pick<Tracked<unknown, GuestNotes>, 'notes' | 'attributes'> | undefined,
  ) {
    this.oldLeases = object?.notes.old_leases ?? [];
    this.ownAddresses = [object?.attributes.ips, ...guest.interfaces.map(({ ip }) => ip)].flat();
  }

  /** Judges all that one source has just shown. */
  weigh(shown: readonly SeenAddress[]): Promise<JudgedAddress[]> {
    const counts = new Map<string, Promise<boolean | undefined>>();
    const judge = async (seen: SeenAddress): Promise<JudgedAddress> => {
      const { mac, record } = seen;
      if (!record) return seen;
      const hasSent = mac ? await cached(counts, mac, async () => this.guest.hasSent?.(mac)) : undefined;
      return { ...seen, hasSent, doubt: this.doubtAbout(seen, shown, hasSent) };
    };
    return Promise.all(shown.map(judge));
  }

  private doubtAbout(seen: SeenAddress, shown: readonly SeenAddress[], hasSent?: boolean): string | undefined {
    const address = bareAddress(seen);
    const isDated = seen.expires !== undefined;
    const current = shown.filter((lease) => !this.oldLeases.includes(leaseKey(lease)));
    if (isDated && (!current.includes(seen) || isSuperseded(seen, current))) {
      this.awaitingRenewal.add(address);
      return 'leased before this boot';
    }
    if (hasSent === false) {
      this.leftOver.add(address);
      return 'the guest has sent no packet since it was started';
    }
    if (isDated || seen.record === 'assignment') return undefined;
    const isOld =
      this.awaitingRenewal.has(address) || (this.leftOver.has(address) && !this.ownAddresses.includes(address));
    return isOld ? 'listed before this boot' : undefined;
  }
}
