import { type CheckContext, known } from '../../../../sdk/index.ts';
import { byId, listed } from '../../api/calls.ts';
import type { OvirtClient } from '../../api/client.ts';
import { NIL } from '../../api/entity.ts';
import { checkSpace } from '../disk/move.ts';
import { checkCapture } from '../shared/capture.ts';
import { checkName, clusterNamed, domainNamed } from '../shared/names.ts';
import { protectionOf } from '../shared/protection.ts';
import { checkOsType, checkTpm, needsTpm, systemOf } from '../shared/systems.ts';
import { attachmentsOf } from '../vm/devices/disks.ts';
import type { Spec } from './schema.ts';
import type { TemplateNotes } from './trash.ts';

type Check = CheckContext<OvirtClient, Spec, TemplateNotes>;

export async function checkDelete(context: Check): Promise<void> {
  const { object, leaving, refuse } = context;
  if (!object?.id) return;
  const protection = protectionOf(await byId(context, '/templates', object.id));
  if (protection) refuse(protection);
  const users = (await listed(context, '/vms')).filter(
    (vm) => vm.link('template') === object.id && !leaving.has(vm.id),
  );
  if (users.length > 0)
    refuse({
      path: [],
      message: `its disks are the base of ${users.map(({ name }) => name).join(', ')}`,
      remedy: 'Keep it with lifecycle.retain. Or delete those VMs, which loses their data.',
    });
}

async function checkDomainChange(context: Check): Promise<void> {
  const { spec, object } = context;
  if (!object?.id || !context.changed('storage_domain')) return;
  const target = await checkName(context, ['storage_domain'], spec.storage_domain, (name) =>
    domainNamed(context, name),
  );
  const disks = (await attachmentsOf(context, object.id, 'templates')).map(({ disk }) => disk);
  if (target) await checkSpace(context, disks, target);
}

export async function checkPut(context: Check): Promise<void> {
  const { spec, action, refuse } = context;
  if (action === 'update') return checkDomainChange(context);
  if (spec.source === undefined && spec.vm === undefined)
    refuse({ path: [], message: 'a new template needs a source or a vm', remedy: 'Add one.' });
  const cluster = await checkName(context, ['cluster'], spec.cluster, (name) => clusterNamed(context, name));
  await checkName(context, ['storage_domain'], spec.storage_domain, (name) => domainNamed(context, name, cluster));
  await checkOsType(context, spec.os_type);
  if (cluster && (await needsTpm(context, known(spec.os_type)))) {
    const firmware = spec.firmware ?? systemOf(await byId(context, '/templates', NIL)).firmware;
    await checkTpm(context, { firmware: known(firmware), tpm: true }, cluster);
  }
  await checkCapture(context, 'vm', spec.vm);
}
