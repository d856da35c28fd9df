import type { JsonObject } from '../util/json.ts';
import { orAbort } from '../util/wait.ts';
import type { Client, Kind, KindDefinition } from './kind.ts';
import type { NoNotes } from './notes.ts';
import type { Effect, Rule } from './rules.ts';

/** A change with the effect `none` may touch the state alone, so it needs no `update`. */
const NEEDS_UPDATE: readonly Effect[] = ['live', 'restart', 'data-loss'];

/** An effect that is a function cannot be judged here. */
function* contradictionsIn({
  meta,
  read,
  write,
  adoption,
  lookup,
  machine,
  snapshots,
  trash,
  relocation,
}: Kind): Generator<string> {
  const fields = Object.keys(meta.schema.shape);
  const isAttribute = (name: string) => Object.hasOwn(meta.attributes, name);

  if (!/^[a-z]\w*\.[a-z]\w*$/.test(meta.name)) yield 'its name is not of the form driver.type';
  for (const field of fields) if (!Object.hasOwn(meta.rules, field)) yield `the field ${field} has no rule`;
  for (const [field, rule] of Object.entries(meta.rules)) {
    if (rule === 'transient') continue;
    const { effect, keepingData, affects, from = [] }: Rule = typeof rule === 'string' ? { effect: rule } : rule;
    if (!write.update && NEEDS_UPDATE.some((inPlace) => inPlace === effect || inPlace === keepingData))
      yield `${field} changes in place, but there is no write.update`;
    if (keepingData === 'copy' && !relocation) yield `${field} changes by a copy, but there is no relocation`;
    for (const name of typeof affects === 'object' ? affects : [])
      if (name !== 'id' && !isAttribute(name)) yield `${field} affects ${name}, which is not an attribute`;
    // A part's spec comes from its owner, and may hold more than its schema.
    if (!meta.partOnly && from.length > 0 && !from.some((source) => fields.includes(source)))
      yield `${field} is derived from ${from.join(', ')}, which the schema does not have`;
  }
  for (const name of meta.secretAttributes ?? [])
    if (!isAttribute(name)) yield `the secret ${name} is not an attribute`;
  if (meta.parent !== undefined && !fields.includes(meta.parent)) yield `its parent ${meta.parent} is not a field`;
  if (write.detach && !write.update) yield 'it has write.detach, but no write.update to attach again';
  if (meta.cyclicField && !write.update) yield 'it has a cyclicField, but no write.update to complete it';
  if (lookup && !read.search) yield 'it has lookup, but no read.search to read a pinned object with';
  if (adoption && !read.search) yield 'it has adoption, but no read.search to find objects with';
  if (snapshots && !machine) yield 'it has snapshots, but is no machine';
  if (trash?.keep && !trash.restore) yield 'it has trash.keep, but no trash.restore';
}

/** A read changes nothing, so it is dropped as soon as its signal aborts, whatever call it is waiting for. */
function abortable<Context extends { readonly signal: AbortSignal }, Rest extends unknown[], Result>(
  read: (context: Context, ...rest: Rest) => Promise<Result>,
): typeof read {
  return async (context, ...rest) => {
    context.signal.throwIfAborted();
    return orAbort(Promise.resolve(read(context, ...rest)), context.signal);
  };
}

function withAbortableReads(kind: Kind): Kind {
  const { observe, search, extras, isBlank, check } = kind.read;
  const { adopt, declare, verify } = kind.adoption ?? {};
  const { assess, find } = kind.trash ?? {};
  const { snapshots, relocation } = kind;
  return {
    ...kind,
    read: {
      ...kind.read,
      observe: abortable(observe),
      search: search && abortable(search),
      extras: extras && abortable(extras),
      isBlank: isBlank && abortable(isBlank),
      check: check && abortable(check),
    },
    lookup: kind.lookup && { ...kind.lookup, find: abortable(kind.lookup.find) },
    adoption: kind.adoption && {
      ...kind.adoption,
      adopt: adopt && abortable(adopt),
      declare: declare && abortable(declare),
      verify: verify && abortable(verify),
    },
    trash: kind.trash && { ...kind.trash, assess: assess && abortable(assess), find: find && abortable(find) },
    relocation: relocation && {
      ...relocation,
      assess: abortable(relocation.assess),
      hasTakenOver: relocation.hasTakenOver && abortable(relocation.hasTakenOver),
    },
    snapshots: snapshots && {
      ...snapshots,
      list: abortable(snapshots.list),
      check: snapshots.check && abortable(snapshots.check),
    },
  };
}

/** Throws if the kind contradicts itself. */
export function defineKind<C extends Client, Spec, Notes extends JsonObject = NoNotes>(
  definition: KindDefinition<C, Spec, Notes>,
): Kind {
  // The engine gives a kind only its own driver's client and its own specs and notes, so the types can be dropped.
  const kind = definition as unknown as Kind;
  const found = [...contradictionsIn(kind)];
  if (found.length > 0) throw new Error(`the kind ${kind.meta.name} contradicts itself: ${found.join('; ')}`);
  return withAbortableReads(kind);
}
