import type { Guest, GuestInterface, SeenAddress } from '../../../sdk/index.ts';
import { addressesOn, familyOf } from '../addresses.ts';
import type { Conditions } from '../fields.ts';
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

function summary(seen: readonly SeenAddress[]): string {
  const shown = seen.slice(0, 8).map(({ address, mac, interface: name }) => `${address} (${mac || name || 'no MAC'})`);
  return shown.join(', ') || 'nothing';
}

function label(nic: GuestInterface | undefined): string {
  return nic ? ` for ${nic.name}${nic.mac && nic.mac !== nic.name ? ` (${nic.mac})` : ''}` : '';
}

/** Asks the sources in turn, and returns the addresses that `wait_for.ip` asks for, in the order of the interfaces. */
export async function findAddresses(guest: Guest, wish: AddressWish, need: 'all' | 'one'): Promise<string[]> {
  const families = wish.family === 'both' ? (['ipv4', 'ipv6'] as const) : ([wish.family ?? 'any'] as const);
  const wanted = interfacesFor(guest, wish.interface).flatMap((nic) => families.map((family) => ({ nic, family })));
  const seen: SeenAddress[] = [];
  const matches = ({ nic, family }: (typeof wanted)[number]) =>
    addressesOn(nic, seen).filter((address) => family === 'any' || familyOf(address) === family);
  const tried: string[] = [];
  for (const source of guest.sources) {
    try {
      const shown = await source.read();
      seen.push(...shown);
      tried.push(`${source.name} showed ${summary(shown)}`);
    } catch (error) {
      if (!isTransient(error)) throw error;
      tried.push(`${source.name} failed: ${error.message}`);
    }
    if (wanted.every((one) => matches(one).length > 0)) return wanted.flatMap(matches);
  }
  const found = wanted.flatMap(matches);
  if (need === 'one' && found.length > 0) return found;
  const missing = wanted
    .filter((one) => matches(one).length === 0)
    .map(({ nic, family }) => `no ${FAMILY_WORDS[family]}${label(nic)}`);
  throw new NotYet(`${missing.join(', ')}. Tried:${tried.map((line) => `\n  ${line}`).join('') || ' nothing'}`);
}
