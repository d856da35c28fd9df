import { stringify } from 'yaml';
import type { Kind } from '../../engine/contract.ts';
import { normaliseAddress } from '../../manifest/address.ts';
import { type StoredObject, statusOf } from '../../state/records.ts';
import { UserError } from '../../support/errors.ts';
import { mapValues, own } from '../../support/json.ts';
import { suggest } from '../../support/suggest.ts';
import type { Handler } from '../definitions/command.ts';
import { objectsWithin, trackedObjects } from '../recorded.ts';
import { valuesOf } from '../render/object.ts';
import { renderOutputs, renderTable, SENSITIVE } from '../render/values.ts';
import { withStore } from '../state-access.ts';

function summary(object: StoredObject) {
  return { address: object.address, kind: object.kind, status: statusOf(object), id: object.id ?? null };
}

/** Undefined for a kind that this vmctl does not know, whose record can still be shown. */
async function kindOf({ kind, connection }: StoredObject): Promise<Kind | undefined> {
  const [{ DRIVERS }, { Catalog }] = await Promise.all([
    import('../../drivers/index.ts'),
    import('../../engine/catalog.ts'),
  ]);
  const catalog = new Catalog(DRIVERS);
  try {
    await catalog.load([connection.driver]);
    return catalog.kind(kind);
  } catch (error) {
    if (error instanceof UserError) return undefined;
    throw error;
  }
}

export const list: Handler = async (invocation) => {
  const rows = trackedObjects(await withStore(invocation, (store) => store.read())).map(summary);
  if (invocation.options.json) invocation.out.json(rows);
  else if (rows.length === 0) invocation.err.line('The state is empty.');
  else invocation.out.line(renderTable(rows.map(({ address, kind, status, id }) => [address, kind, status, id ?? ''])));
  return 0;
};

export const show: Handler = async (invocation, address = '') => {
  const objects = objectsWithin(await withStore(invocation, (store) => store.read()), address);
  const object =
    objects.findLast((candidate) => candidate.address === normaliseAddress(address) && !candidate.deposed) ??
    (objects.length === 1 ? objects[0] : undefined);
  if (!object)
    throw new UserError(
      `${address} stands for several objects`,
      suggest(
        '',
        objects.map((other) => other.address),
      ),
    );
  const kind = await kindOf(object);
  const shown = {
    ...summary(object),
    provider: object.connection.provider,
    endpoint: object.connection.endpoint,
    step: object.intent?.step,
    ...valuesOf(object, kind, !invocation.options.json),
    depends_on: object.edges.map((edge) => edge.address),
    lifecycle: {
      protect: object.lifecycle.protect,
      retain: object.lifecycle.retain,
      create_before_destroy: object.lifecycle.createFirst,
    },
  };
  if (invocation.options.json) invocation.out.json(shown);
  else invocation.out.line(stringify(shown, { lineWidth: 0 }).trimEnd());
  return 0;
};

export const output: Handler = async (invocation, name) => {
  const { options, out, err } = invocation;
  const { outputs } = await withStore(invocation, (store) => store.read());
  if (name !== undefined) {
    // Asking for a secret by name is the one way to see it.
    const found = own(outputs, name);
    const names = Object.keys(outputs);
    if (!found)
      throw new UserError(
        `there is no output "${name}"`,
        names.length > 0 ? suggest(name, names) : 'Run "vmctl apply" first.',
      );
    if (options.json) out.verbatim(JSON.stringify(found.value, undefined, 2));
    else out.verbatim(typeof found.value === 'string' ? found.value : stringify(found.value).trimEnd());
  } else if (options.json) out.json(mapValues(outputs, ({ value, sensitive }) => (sensitive ? SENSITIVE : value)));
  else if (Object.keys(outputs).length === 0) err.line('There are no outputs.');
  else out.line(renderOutputs(outputs));
  return 0;
};

export const history: Handler = async (invocation) => {
  const { options, out, err } = invocation;
  const runs = await withStore(invocation, (store) => store.history(options.limit ?? 10));
  if (options.json) out.json(runs);
  else if (runs.length === 0) err.line('There are no runs yet.');
  for (const { id, command, by, started, result, steps } of options.json ? [] : runs) {
    out.line(out.paint('bold', `#${id} ${command}: ${result ?? 'killed, or still running'} (${by}, ${started})`));
    // One row for each step, with the last that was heard of it.
    const rows: string[][] = [];
    const open = new Map<string, string[]>();
    for (const { time, address, operation, step, event, detail } of steps) {
      const row = [`  ${time.slice(11, 19)}`, address, `${operation}: ${step}`, 'no outcome'];
      if (event === 'started') open.set(address, row) && rows.push(row);
      else open.get(address)?.splice(3, 1, detail ? `${event}: ${detail}` : event);
    }
    if (rows.length > 0) out.line(renderTable(rows));
  }
  return 0;
};
