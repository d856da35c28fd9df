/** Finds the existing object to adopt for a resource. */
import { hasUnknown } from '../../../model/value.ts';
import type { Adoption, Client, HostContext, Observation, Verdict } from '../../../sdk/index.ts';
import { UserError } from '../../../util/errors.ts';
import { TimedOut, withDeadline } from '../../../util/wait.ts';
import type { Desired } from '../../desired/desired.ts';
import { diff } from '../../desired/diff.ts';
import { asPlanned } from '../../desired/expand.ts';
import { DEFAULT_TIMEOUTS_MS } from '../../desired/lifecycle.ts';

export interface Found {
  readonly observation: Observation;
  readonly adoption: Adoption;
  readonly verdict?: Verdict;
}

/** Why `state recover` adopts nothing for an address. */
export interface Unproved {
  readonly why: string;
  /** The ids of the objects that an explicit import could adopt. */
  readonly candidates: readonly string[];
  readonly broken?: boolean;
}

export interface Search {
  readonly host: HostContext<Client>;
  /** Already expanded. */
  readonly desired: Desired;
  /** The address that tracks this id, if any does. */
  trackedAt(id: string): string | undefined;
}

export class NothingToImport extends UserError {}

function labelOf({ id, values }: Observation): string {
  return typeof values.name === 'string' && values.name !== id ? `${values.name} (${id})` : id;
}

function verify({ host, desired }: Search, observation: Observation): Promise<Verdict | undefined> {
  const progress = () => host.notice(`Reading ${desired.address} back to compare it with its source.`);
  const ms = desired.timeouts.create ?? DEFAULT_TIMEOUTS_MS.create;
  const expired = () => new TimedOut('comparing it with its source', ms, 'Raise timeouts.create.');
  return withDeadline(ms, host.signal, expired, async (signal) =>
    desired.kind.adoption?.verify?.({ ...host, signal, progress }, observation, asPlanned(desired.spec)),
  );
}

async function prepareAdoption(
  { host, desired }: Search,
  observation: Observation,
  verdict: Verdict | undefined,
): Promise<Found> {
  const adoption = (await desired.kind.adoption?.adopt?.(host, observation, asPlanned(desired.spec))) ?? {};
  return { observation, adoption, verdict };
}

/** Finds the object for an import. An exact id wins over a name. */
export async function findNamed(search: Search, nameOrId: string): Promise<Found> {
  const { host, desired, trackedAt } = search;
  const { kind, spec } = desired;
  if (!kind.read.search) throw new UserError(`a ${kind.meta.name} cannot be imported`, 'Let vmctl create it.');
  const all = await kind.read.search(host, nameOrId, asPlanned(spec));
  const [only, ...others] = all.some(({ id }) => id === nameOrId) ? all.filter(({ id }) => id === nameOrId) : all;
  if (!only) {
    const free = (await kind.read.search(host, undefined, asPlanned(spec))).filter(({ id }) => !trackedAt(id));
    const choices = free.length > 0 ? `The host has: ${free.slice(0, 20).map(labelOf).join(', ')}. ` : '';
    throw new NothingToImport(
      `there is no ${kind.meta.name} "${nameOrId}" to import`,
      `${choices}To create it instead, apply without the import.`,
    );
  }
  if (others.length > 0)
    throw new UserError(`"${nameOrId}" names several objects: ${all.map(labelOf).join(', ')}`, 'Give the id.');
  return prepareAdoption(search, only, await verify(search, only));
}

/**
 * Finds the object for `state recover`. It must be proved by its content, or by a mark that has one of `addresses` and,
 * if given, the state id `lineage`.
 */
export async function findProved(
  search: Search,
  addresses: readonly string[],
  lineage: string | undefined,
): Promise<Found | Unproved> {
  const { host, desired, trackedAt } = search;
  const { kind, spec } = desired;
  if (!kind.read.search) return { why: 'nothing on a host stands for it', candidates: [] };
  const name = typeof spec.name === 'string' ? spec.name : undefined;
  const all = (await kind.read.search(host, name, asPlanned(spec))).filter(({ id }) => !trackedAt(id));
  // A mark leaves out an address that is too long for it. The object must then have been found by name.
  const marked = all.filter(
    ({ mark }) =>
      mark && (lineage ?? mark.state) === mark.state && (mark.address ? addresses.includes(mark.address) : name),
  );
  const knownFields = Object.fromEntries(Object.entries(spec).filter(([, value]) => !hasUnknown(value)));
  const matchesSpec = ({ values }: Observation) =>
    diff(kind, knownFields, [{}], values).every(({ path }) => values[String(path[0])] === undefined);
  const candidates = marked.length > 0 ? marked : name === undefined ? all.filter(matchesSpec) : all;
  const ids = candidates.map(({ id }) => id);
  const [only, ...others] = candidates;
  if (!only) return { why: 'it is not on the host', candidates: [] };
  if (others.length > 0) return { why: `${ids.length} objects could be it`, candidates: ids };
  if (only.mark && marked.length === 0)
    return { why: `it is marked as ${only.mark.address} of the state ${only.mark.state}`, candidates: ids };

  const verdict = await verify(search, only);
  if (verdict && verdict.is !== 'proved') return { why: verdict.why, candidates: ids, broken: verdict.is === 'broken' };
  return only.mark || verdict ? prepareAdoption(search, only, verdict) : { why: 'it carries no mark', candidates: ids };
}
