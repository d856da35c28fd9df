import type { Diagnostics } from '../manifest/diagnostic.ts';
import type { Connection } from '../state/records.ts';
import { overlap, parseSubnet } from '../support/cidr.ts';
import { append } from '../support/json.ts';
import type { Claim, Kind } from './contract.ts';
import type { Desired } from './desired.ts';
import { asPlanned } from './expand.ts';
import type { Spec } from './outcome.ts';
import { hostOf } from './providers.ts';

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

function claimsOf({ kind, spec }: Claimant): Claim[] {
  return (kind.claims?.(asPlanned(spec)) ?? []).filter((claim) => claim !== undefined);
}

function bucket({ connection }: Claimant, { what, value, subnet }: Claim): string {
  return JSON.stringify([hostOf(connection), what, subnet ? '' : value]);
}

function subnetsOverlap(a: string, b: string): boolean {
  const [first, second] = [parseSubnet(a), parseSubnet(b)];
  return !!first && !!second && overlap(first, second);
}

/** Who holds which name, path or subnet. */
export class ClaimIndex<T> {
  private readonly buckets = new Map<string, { holder: T; held: Claim }[]>();

  add(claimant: Claimant, holder: T): void {
    for (const held of claimsOf(claimant)) append(this.buckets, bucket(claimant, held), { holder, held });
  }

  clashes(claimant: Claimant): Clash<T>[] {
    return claimsOf(claimant).flatMap((claim) =>
      (this.buckets.get(bucket(claimant, claim)) ?? [])
        .filter(({ held }) => !claim.subnet || subnetsOverlap(claim.value, held.value))
        .map((entry) => ({ ...entry, claim })),
    );
  }
}

export function reportDoubleClaims(all: Iterable<Desired>, diagnostics: Diagnostics): void {
  const index = new ClaimIndex<string>();
  for (const desired of all) {
    const [clash] = index.clashes(desired);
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
