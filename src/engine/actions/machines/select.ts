/** Finds the machines that a command names. */
import { compareAddresses, isWithin, normaliseAddress } from '../../../model/address.ts';
import { isCurrent, type StoredObject } from '../../../state/records.ts';
import { UserError } from '../../../util/errors.ts';
import { closest, suggest } from '../../../util/suggest.ts';
import { declarationOf } from '../../desired/addresses.ts';
import type { Session } from '../../desired/session.ts';
import { nameOfMachine } from '../../records/machines.ts';

/** Readies the session to read single records. Returns those of machines, deposed ones too, in the order of addresses. */
export async function machinesIn({ project, snapshot, hosts }: Session): Promise<StoredObject[]> {
  const { catalog, diagnostics } = project;
  diagnostics.throwIfFailed();
  await catalog.load(snapshot.objects.map(({ connection }) => connection.driver));
  const records = snapshot.objects.filter(({ phase }) => phase !== 'abandoned').map((one) => catalog.upgrade(one));
  hosts.setRecords(records, snapshot.lineage);
  return records
    .filter(({ kind, kept }) => !kept && catalog.kind(kind).machine)
    .sort((a, b) => compareAddresses(a.address, b.address));
}

/** All the words that stand for a machine: its modules, its group, its address and its name. */
export function wordsFor(record: StoredObject): string[] {
  const { address } = record;
  const scopes = [...address.matchAll(/[.[]/g)].map(({ index }) => address.slice(0, index));
  const isWhole = (scope: string) => !declarationOf(scope).includes('[');
  return [...scopes.filter(isWhole), address, nameOfMachine(record)];
}

function notFound(word: string, machines: readonly StoredObject[], { snapshot }: Session): UserError {
  if (machines.length === 0) return noMachines();
  const words = [...new Set(machines.flatMap(wordsFor))];
  const other = snapshot.objects.find((record) => isCurrent(record) && isWithin(record.address, word));
  const near = words.filter((one) => one.includes(word) || closest(word, [one]));
  return new UserError(
    other ? `${other.address} is no machine: its kind is ${other.kind}` : `there is no machine "${word}"`,
    near.length === 1 ? `Did you mean "${near[0]}"?` : suggest('', near.length > 0 ? near : words),
  );
}

function noMachines(): UserError {
  return new UserError('the state has no machines', 'Run "vmctl apply" first, or check -C and --stack.');
}

/** Each word is an address, a group, a module or a name. An address outranks a name. With no word, all are meant. */
export function selectMachines(
  session: Session,
  machines: readonly StoredObject[],
  typed: readonly string[],
): StoredObject[] {
  const meantBy = (word: string) => {
    const scope = normaliseAddress(word);
    const addressed = machines.filter(
      ({ address }) => isWithin(address, scope) || isWithin(declarationOf(address), scope),
    );
    const found = addressed.length > 0 ? addressed : machines.filter((record) => nameOfMachine(record) === word);
    if (found.length === 0) throw notFound(scope, machines, session);
    return found;
  };
  const meant = new Set(typed.length > 0 ? typed.flatMap(meantBy) : machines);
  return machines.filter((record) => meant.has(record));
}

/** Leaves out deposed machines, and throws if none is left. */
export async function currentMachines(session: Session, typed: readonly string[]): Promise<StoredObject[]> {
  const selected = selectMachines(session, (await machinesIn(session)).filter(isCurrent), typed);
  if (selected.length === 0) throw noMachines();
  return selected;
}

export async function onlyMachine(session: Session, typed: string | undefined): Promise<StoredObject> {
  const selected = await currentMachines(session, typed === undefined ? [] : [typed]);
  if (selected.length === 1) return selected[0] as StoredObject;
  throw new UserError(
    typed === undefined ? `there are ${selected.length} machines` : `"${typed}" stands for ${selected.length} machines`,
    suggest(
      '',
      selected.map(({ address }) => address),
    ),
  );
}
