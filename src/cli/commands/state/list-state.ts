import { compareAddresses } from '../../../model/address.ts';
import { isManaged, type Snapshot, statusOf } from '../../../state/records.ts';
import type { Handler } from '../../definitions/command.ts';
import { renderTable } from '../../render/values.ts';
import { withStore } from '../../state-access.ts';

function summariesOf({ objects }: Snapshot) {
  return objects
    .filter(isManaged)
    .sort((a, b) => compareAddresses(a.address, b.address))
    .map((record) => ({ address: record.address, kind: record.kind, status: statusOf(record), id: record.id ?? null }));
}

export const list: Handler = (invocation) =>
  withStore(invocation, async (store) => {
    const { options, out, err } = invocation;
    const summaries = summariesOf(await store.read());
    if (options.json) out.json(summaries);
    else if (summaries.length === 0) err.prose(`The state ${store.label} is empty.`);
    else {
      const rows = summaries.map(({ address, kind, status, id }) => [address, kind, status, id ?? '']);
      const table = renderTable(rows);
      const fits = options.verbose || table.split('\n').every(({ length }) => length <= out.columns);
      out.line(fits ? table : renderTable(rows.map((row) => row.slice(0, -1))));
      if (!fits) err.prose(err.paint('dim', 'The ids do not fit this terminal. --verbose shows them.'));
    }
    return 0;
  });
