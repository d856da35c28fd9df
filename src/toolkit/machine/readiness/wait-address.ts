import type { Guest, GuestInterface, Tracked } from '../../../sdk/index.ts';
import { addressesOn, bareAddress, familyOf, isOn } from '../addresses.ts';
import { Evidence, type JudgedAddress } from '../evidence.ts';
import type { Conditions, GuestNotes } from '../fields.ts';
import { GuestFailure, isTransient, NotYet } from './watch.ts';

export type AddressWish = Exclude<Conditions['ip'], boolean | undefined>;

const FAMILY_WORDS = { ipv4: 'IPv4 address', ipv6: 'IPv6 address', any: 'address' };

/** Undefined stands for "any interface". */
function interfacesFor({ interfaces }: Guest, wanted: string | undefined): (GuestInterface | undefined)[] {
  if (wanted === undefined) return interfaces.length > 0 ? [...interfaces] : [undefined];
  if (interfaces.length === 0) return [{ name: wanted, mac: wanted.includes(':') ? wanted : undefined }];
  const found = interfaces.find(({ name, mac }) => name === wanted || mac?.toLowerCase() === wanted.toLowerCase());
  if (found) return [found];
  const names = interfaces.map(({ name }) => name).join(', ');
  throw new GuestFailure(`it has no interface "${wanted}"`, `Choose from: ${names}.`);
}

function summary(seen: readonly JudgedAddress[]): string {
  const describe = ({ address, mac, interface: name, doubt }: JudgedAddress) =>
    `${address} (${mac || name || 'no MAC'}${doubt ? `; ${doubt}` : ''})`;
  return seen.slice(0, 8).map(describe).join(', ') || 'nothing';
}

function label(nic: GuestInterface | undefined): string {
  return nic ? ` for ${nic.name}${nic.mac && nic.mac !== nic.name ? ` (${nic.mac})` : ''}` : '';
}

export interface AddressSearch {
  /** Without prefix lengths, in the order of the interfaces. */
  readonly found: readonly JudgedAddress[];
  /** Says what is still missing, and what each source showed. */
  readonly missing?: NotYet;
}

const STALE_REMEDY =
  'Check that the guest boots. If it sets its own address, give it a guest agent, or wait for a port instead.';

/** Looks for the addresses of one guest, for the length of one wait. */
export class AddressFinder {
  private readonly evidence: Evidence;

  constructor(
    private readonly guest: Guest,
    object: Pick<Tracked<unknown, GuestNotes>, 'notes' | 'attributes'>,
  ) {
    this.evidence = new Evidence(guest, object);
  }

  /** The addresses that the guest is known to have in this boot. */
  confirmed(wish: AddressWish): Promise<AddressSearch> {
    return this.search(wish, [], ({ doubt }) => !doubt);
  }

  /** Also those that are meant for it. They are worth a probe, since a guest may send nothing until it is spoken to. */
  worthProbing(wish: AddressWish): Promise<AddressSearch> {
    const fixed = this.guest.interfaces.flatMap(({ name, mac, ip }): JudgedAddress[] =>
      ip ? [{ address: ip, mac, interface: name, record: 'assignment' }] : [],
    );
    return this.search(wish, fixed, ({ doubt, record }) => !doubt || record === 'assignment');
  }

  /** Asks the sources in turn, until each interface has the addresses that `wish` asks for. */
  private async search(
    wish: AddressWish,
    seen: JudgedAddress[],
    counts: (one: JudgedAddress) => boolean,
  ): Promise<AddressSearch> {
    const families = wish.family === 'both' ? (['ipv4', 'ipv6'] as const) : ([wish.family ?? 'any'] as const);
    const wanted = interfacesFor(this.guest, wish.interface).flatMap((nic) =>
      families.map((family) => ({ nic, family })),
    );
    const matches = ({ nic, family }: (typeof wanted)[number]) => {
      const counted = seen.filter((one) => counts(one) && (!nic || isOn(nic, one)));
      return addressesOn(nic, counted)
        .filter((address) => family === 'any' || familyOf(address) === family)
        .map((address) => ({ ...counted.find((one) => bareAddress(one) === address), address }));
    };
    const lacking = () => wanted.filter((one) => matches(one).length === 0);
    const tried: string[] = [];
    for (const source of this.guest.sources) {
      if (lacking().length === 0) break;
      try {
        const shown = await this.evidence.weigh(await source.read());
        seen.push(...shown);
        tried.push(`${source.name} showed ${summary(shown)}`);
      } catch (error) {
        if (!isTransient(error)) throw error;
        tried.push(`${source.name} failed: ${error.message}`);
      }
    }
    const found = wanted.flatMap(matches);
    if (lacking().length === 0) return { found };
    const what = lacking().map(({ nic, family }) => `no ${FAMILY_WORDS[family]}${label(nic)}`);
    const message = `${what.join(', ')}. Tried:${tried.map((line) => `\n  ${line}`).join('') || ' nothing'}`;
    return { found, missing: new NotYet(message, seen.some(({ doubt }) => doubt) ? STALE_REMEDY : undefined) };
  }
}

/** What to tell the user if `wait_for: ip` passed on addresses that the guest itself never claimed. */
export function weakEvidence(found: readonly JudgedAddress[]): string | undefined {
  const assigned = found.filter(({ record }) => record === 'assignment');
  if (assigned.length < found.length) return undefined;
  const sign = assigned.some(({ hasSent }) => hasSent)
    ? 'The machine has sent packets, but so does firmware that boots from the network'
    : 'Nothing shows whether the guest has booted';
  return `wait_for: ip passed on an address that was assigned to it, and that the guest has not reported. ${sign}. To be sure that it is up, also wait for ssh, port, http or command.`;
}
