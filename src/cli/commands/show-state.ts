import { stringify } from 'yaml';
import { normaliseAddress } from '../../model/address.ts';
import type { Kind } from '../../sdk/index.ts';
import { type StoredObject, statusOf } from '../../state/records.ts';
import { UserError } from '../../util/errors.ts';
import { suggest } from '../../util/suggest.ts';
import type { Handler } from '../definitions/command.ts';
import { objectsWithin, trackedObjects } from '../recorded.ts';
import { valuesOf } from '../render/object.ts';
import { renderTable } from '../render/values.ts';
import { withStore } from '../state-access.ts';

function summary(object: StoredObject) {
  return { address: object.address, kind: object.kind, status: statusOf(object), id: object.id ?? null };
}

/** Undefined for a kind that this vmctl does not know, whose record can still be shown. */
async function kindOf({ kind, connection }: StoredObject): Promise<Kind | undefined> {
  const [{ DRIVERS }, { Catalog }] = await Promise.all([
    import('../../drivers/index.ts'),
    import('../../engine/providers/catalog.ts'),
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

export const list: Handler = (invocation) =>
  withStore(invocation, async (store) => {
    const { options, out, err } = invocation;
    const objects = trackedObjects(await store.read()).map(summary);
    if (options.json) out.json(objects);
    else if (objects.length === 0) err.prose(`The state ${store.label} is empty.`);
    else {
      const rows = objects.map(({ address, kind, status, id }) => [address, kind, status, id ?? '']);
      const table = renderTable(rows);
      const fits = options.verbose || table.split('\n').every(({ length }) => length <= out.columns);
      out.line(fits ? table : renderTable(rows.map((row) => row.slice(0, -1))));
      if (!fits) err.prose(err.paint('dim', 'The ids do not fit this terminal. --verbose shows them.'));
    }
    return 0;
  });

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
