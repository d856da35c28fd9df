import { listMachines } from '../../engine/actions/inventory.ts';
import { normaliseAddress } from '../../model/address.ts';
import { UserError } from '../../util/errors.ts';
import { suggest } from '../../util/suggest.ts';
import type { Handler } from '../definitions/command.ts';
import { reportDiagnostics, withSession } from '../planning.ts';
import { openProject } from '../project-access.ts';
import {
  inventoryOf,
  inventoryToJson,
  inventoryToYaml,
  type LoginDefaults,
  variablesToJson,
} from '../render/ansible.ts';
import { withStore } from '../state-access.ts';

interface InventoryFlags extends LoginDefaults {
  readonly list?: boolean;
  readonly host?: string;
}

export const inventory: Handler<InventoryFlags> = async (invocation) => {
  const { options, out } = invocation;
  const project = await openProject(options);
  project.diagnostics.throwIfFailed();
  const machines = await withStore(invocation, async (store) =>
    withSession(invocation, { project, store, snapshot: await store.read() }, listMachines),
  );
  const message = 'it has no known address: give it wait_for, and apply';
  const unreachable = machines.filter(({ login }) => !login.host);
  reportDiagnostics(
    invocation,
    unreachable.map(({ address }) => ({ severity: 'warning', address, message })),
  );

  const gateway = machines.find(({ address }) => address === normaliseAddress(options.bastion ?? ''));
  const result = inventoryOf(machines, { user: options.user, bastion: gateway?.address ?? options.bastion });
  if (options.host !== undefined) {
    const variables = result.hosts.get(options.host);
    if (!variables)
      throw new UserError(`there is no machine "${options.host}"`, suggest(options.host, result.hosts.keys()));
    out.json(variablesToJson(variables));
  } else if (options.list || options.json) out.json(inventoryToJson(result));
  else out.raw(inventoryToYaml(result));
  return 0;
};
