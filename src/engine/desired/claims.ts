import type { Diagnostics } from '../../model/diagnostic.ts';
import type { Claim, Kind } from '../../sdk/index.ts';
import type { Connection } from '../../state/records.ts';
import { parseSubnet } from '../../util/cidr.ts';
import { append } from '../../util/json.ts';
import { hostOf } from '../providers/providers.ts';
import type { Desired } from './desired.ts';
import { asPlanned } from './expand.ts';
import type { Spec } from './resource-values.ts';

export interface Claimant {
  readonly kind: Kind;
  readonly connection: Connection;
  readonly spec: Spec;
}

export interface Clash<T> {
  readonly claim: Claim;
  readonly holder: T;
  readonly held: Claim;
}

export function claimsOf({ kind, spec }: Claimant): Claim[] {
  return (kind.plan?.claims?.(asPlanned(spec)) ?? []).filter((claim) => claim !== undefined);
}

/**
 * Two claims clash if one is stored under a label that the other searches under. A subnet has a label for each larger
 * block, because two subnets overlap exactly if one contains the other.
 */
function labelsOf(
  connection: Connection,
  { what, value, subnet }: Claim,
): { storedUnder: string[]; searchedUnder: string[] } {
  const scope = JSON.stringify([hostOf(connection), what]);
  const parsed = subnet && parseSubnet(value);
  if (!parsed) return { storedUnder: [scope + value], searchedUnder: [scope + value] };
  const bits = parsed.first.toString(2).padStart(parsed.family === 4 ? 32 : 128, '0');
  const block = (length: number) => `${scope} ${parsed.family} ${bits.slice(0, length)}`;
  const larger = Array.from({ length: parsed.prefix }, (_, length) => block(length));
  const itself = block(parsed.prefix);
  return {
    storedUnder: [itself, ...larger.map((label) => `inside ${label}`)],
    searchedUnder: [itself, `inside ${itself}`, ...larger],
  };
}

/** Finds the holders of a name, a path or a subnet on a host. */
export class ClaimIndex<T> {
  private readonly byLabel = new Map<string, { holder: T; held: Claim }[]>();

  add(claimant: Claimant, holder: T, claims = claimsOf(claimant)): void {
    for (const held of claims) {
      for (const label of labelsOf(claimant.connection, held).storedUnder)
        append(this.byLabel, label, { holder, held });
    }
  }

  holdersOf(connection: Connection, claim: Claim): Clash<T>[] {
    return labelsOf(connection, claim).searchedUnder.flatMap(
      (label) => this.byLabel.get(label)?.map((entry) => ({ ...entry, claim })) ?? [],
    );
  }

  clashes(claimant: Claimant): Clash<T>[] {
    return claimsOf(claimant).flatMap((claim) => this.holdersOf(claimant.connection, claim));
  }
}

export function reportDoubleClaims(all: Iterable<Desired>, diagnostics: Diagnostics): void {
  const index = new ClaimIndex<string>();
  for (const desired of all) {
    const clash = index.clashes(desired).find(({ claim, held }) => !claim.mayRepeat && !held.mayRepeat);
    if (!clash) {
      index.add(desired, desired.address);
      continue;
    }
    const { claim, held, holder } = clash;
    const value = desired.sensitive.includes(claim.field) ? '(sensitive)' : claim.value;
    const message =
      claim.value === held.value
        ? `the ${claim.what} "${value}" is also that of ${holder}`
        : `the ${claim.what} ${value} overlaps one of ${holder}`;
    diagnostics.error(message, desired.placeOf([claim.field]), `Give each its own ${claim.what}.`, desired.address);
  }
}
