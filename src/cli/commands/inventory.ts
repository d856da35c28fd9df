import { listMachines } from '../../engine/index.ts';
import { normaliseAddress } from '../../model/address.ts';
import { UserError } from '../../util/errors.ts';
import { suggest } from '../../util/suggest.ts';
import type { Handler } from '../definitions/command.ts';
import { actionContext } from '../engine-inputs.ts';
import {
  inventoryOf,
  inventoryToJson,
  inventoryToYaml,
  type LoginDefaults,
  variablesToJson,
} from '../render/ansible.ts';
import { reportDiagnostics } from '../render/diagnostics.ts';

interface InventoryFlags extends LoginDefaults {
  readonly list?: boolean;
  readonly host?: string;
}

export const inventory: Handler<InventoryFlags> = async (invocation) => {
  const { options, out, err } = invocation;
  const machines = await listMachines(actionContext(invocation));
  const message = 'it has no known address: give it wait_for, and apply';
  const unreachable = machines.filter(({ login }) => !login.host);
  reportDiagnostics(
    err,
    unreachable.map(({ address }) => ({ severity: 'warning', address, message })),
  );

  const gateway = machines.find(({ address }) => address === normaliseAddress(options.bastion ?? ''));
  const result = inventoryOf(machines, { user: options.user, bastion: gateway?.address ?? options.bastion });
  if (options.host !== undefined) {
    const variables = result.hosts.get(options.host);
    if (!variables)
      throw new UserError(`there is no machine "${options.host}"`, suggest(options.host, result.hosts.keys()));
    out.exactJson(variablesToJson(variables));
  } else if (options.list || options.json) out.exactJson(inventoryToJson(result));
  else out.verbatim(inventoryToYaml(result));
  return 0;
};
