import { isWithin } from '../../model/address.ts';
import type { Diagnostics } from '../../model/diagnostic.ts';
import { reachable } from '../../util/graph.ts';
import { append, groupBy } from '../../util/json.ts';
import { suggest } from '../../util/suggest.ts';
import type { Operation } from './order/operations.ts';
import { isProtected } from './protection.ts';

/** The flags that choose resources. */
export interface Selection {
  readonly keepProtected?: boolean;
  /** An empty list selects nothing. */
  readonly target?: readonly string[];
  readonly exclude?: readonly string[];
  readonly replace?: readonly string[];
}

function isWork(operation: Operation): boolean {
  return operation.type !== 'remove' || operation.removal !== undefined;
}

function isLeftOver(operation: Operation): boolean {
  return operation.type === 'remove' && !!operation.removal?.record.deposed && !operation.removal.foreseen;
}

function needsOf(operation: Operation): Iterable<Operation> {
  const later = operation.type === 'put' && operation.completesAfter;
  return later ? [...operation.waitsFor, ...later] : operation.waitsFor;
}

/** A machine's readiness checks need the objects through which it is reached. */
function routesOf(operation: Operation): readonly Operation[] {
  return (operation.type === 'put' && operation.readyAfter) || [];
}

function followersOf(operations: readonly Operation[]): Map<Operation, Operation[]> {
  const followers = new Map<Operation, Operation[]>();
  for (const operation of operations) for (const awaited of needsOf(operation)) append(followers, awaited, operation);
  return followers;
}

function within(operations: readonly Operation[], scopes: readonly string[]): Operation[] {
  return operations.filter(({ address }) => scopes.some((scope) => isWithin(address, scope)));
}

/**
 * The operations reachable from `roots`. Those at one address are taken together, so half a replacement is never
 * planned. The delete of what is deposed already is no such half, so a host that has gone with it holds nothing up.
 */
function closure(
  operations: readonly Operation[],
  roots: Operation[],
  next: (operation: Operation) => Iterable<Operation>,
) {
  const atAddress = groupBy(operations.filter(isWork), ({ address }) => address);
  return reachable(roots, (operation) => [
    ...next(operation),
    ...(isWork(operation) && !isLeftOver(operation) ? (atAddress.get(operation.address) ?? []) : []),
  ]);
}

/** `--target`: the named work, and all that it needs. */
function keepOnly(operations: readonly Operation[], scopes: readonly string[]): readonly Operation[] {
  const kept = closure(operations, within(operations, scopes).filter(isWork), (one) => [
    ...needsOf(one),
    ...routesOf(one),
  ]);
  return operations.filter((operation) => kept.has(operation));
}

/** Drops `roots`, and all that needs them. */
export function leaveOut(operations: readonly Operation[], roots: Operation[]): readonly Operation[] {
  if (roots.length === 0) return operations;
  const followers = followersOf(operations);
  const dropped = closure(operations, roots, (operation) => followers.get(operation) ?? []);
  return operations.filter((operation) => !dropped.has(operation));
}

/** Reports each `--target`, `--exclude` or `--replace` that matches none of `addresses`. */
export function checkSelection(
  selection: Selection,
  addresses: readonly string[],
  diagnostics: Diagnostics,
  say?: (scope: string) => string,
  providers: readonly string[] = [],
): void {
  for (const flag of ['target', 'exclude', 'replace'] as const) {
    for (const scope of selection[flag] ?? []) {
      const choices = flag === 'replace' ? addresses : [...addresses, ...providers];
      if (choices.some((choice) => isWithin(choice, scope))) continue;
      diagnostics.error(
        say?.(scope) ?? `--${flag} ${scope} matches no resource`,
        undefined,
        suggest(
          scope,
          choices.filter((choice) => !/^providers?\./.test(choice)),
        ),
      );
    }
  }
}

/** Whether `--target` and `--exclude` name the address, whatever it needs. */
export function isSelected(address: string, { target, exclude = [] }: Selection): boolean {
  const isIn = (scope: string) => isWithin(address, scope);
  return (target?.some(isIn) ?? true) && !exclude.some(isIn);
}

/** Applies `--exclude`, `--target` and `--keep-protected`. */
export function select(operations: readonly Operation[], selection: Selection): readonly Operation[] {
  const { exclude = [], target, keepProtected } = selection;
  const included = leaveOut(operations, within(operations, exclude));
  const selected = target ? keepOnly(included, target) : included;
  return keepProtected ? leaveOut(selected, selected.filter(isProtected)) : selected;
}
