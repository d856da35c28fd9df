/** What a plan says about the move of a domain, and what it refuses. */
import { known, type MoveAssessment } from '../../../../../sdk/index.ts';
import { reportingAt } from '../../../../../toolkit/checks.ts';
import { UserError } from '../../../../../util/errors.ts';
import { distinct, equal } from '../../../../../util/json.ts';
import { attributeAt, type Element, find, findAll, textAt } from '../../../../../util/xml.ts';
import { unlessMissing } from '../../../api/rpc/errors.ts';
import { connection, type DomainHandle, domains } from '../../../api/rpc/procedures.ts';
import { type Lack, lacksFile } from '../../shared/host-lacks.ts';
import { findByUuid } from '../../shared/lookup.ts';
import { domainsWithMac } from '../../shared/usage.ts';
import { lackOfDevice } from '../checks/start.ts';
import { snapshotsOf } from '../storage/extras.ts';
import { hasSavedMemory } from '../storage/saved-memory.ts';
import { readDefinition, readLive } from '../xml/definition.ts';
import { describeDevice, identityOf, macOf } from '../xml/identity.ts';
import { pluggedByHand } from '../xml/pluggable.ts';
import type { DomainAssessContext as Context } from './contexts.ts';
import { declaredNetworks, labelled, rehouse } from './definition.ts';
import { refuseIfTaken, storesOf } from './firmware-state.ts';
import { lackOfFile } from './foreign-files.ts';
import { type FileInUse, filesInUse } from './media.ts';
import { hasLastingJob, isBehindHost, obstacleToMigration } from './obstacles.ts';
import { lackOfCpuModel, lackOfPlatform } from './platform.ts';

const onTarget = (lack: Lack | undefined) =>
  lack && { ...lack, message: lack.message.replace('the host', 'the target') };

const descendants = (parent: Element): Element[] => parent.children.flatMap((child) => [child, ...descendants(child)]);

function hostDeviceIn({ spec }: Context, device: Element): Lack | undefined {
  if (device.name !== 'hostdev' && !(device.name === 'interface' && device.attributes.type === 'hostdev'))
    return undefined;
  const name = identityOf(device)?.name;
  const wanted = [known(spec.pci_devices), known(spec.usb_devices)].flat();
  if (device.name === 'hostdev' && name !== undefined && !wanted.includes(name)) return undefined;
  return {
    message: `its ${describeDevice(device)} is hardware of this host`,
    remedy: 'Remove it for the move, and add one of the target afterwards.',
  };
}

/** The filters and secrets that a device names. */
async function* lacksOfNames({ client }: Context, device: Element): AsyncGenerator<Lack> {
  for (const { name, attributes } of descendants(device)) {
    const filter = name === 'filterref' && attributes.filter;
    const secret = name === 'secret' ? attributes.uuid : name === 'encryption' && attributes.secret;
    const asked = filter
      ? client.call(connection.filterByName, filter)
      : secret && client.call(connection.secretByUuid, secret);
    if (!asked || (await unlessMissing(asked.then(() => true)))) continue;
    yield {
      message: `the target lacks the ${filter ? `network filter "${filter}"` : `secret ${secret}`} of its ${describeDevice(device)}`,
      remedy: `Define it there with "virsh ${filter ? 'nwfilter' : 'secret'}-define".`,
    };
  }
}

/** The domain's `check` covers the devices of the manifest, as far as the manifest describes them. */
async function* lacksOfDevices(context: Context, xml: Element): AsyncGenerator<Lack | undefined> {
  const planned = declaredNetworks(xml, context.spec).map(({ name }) => name);
  for (const device of find(xml, 'devices')?.children ?? []) {
    const hostDevice = hostDeviceIn(context, device);
    yield hostDevice;
    yield* lacksOfNames(context, device);
    const isChecked = identityOf(device) || planned.includes(attributeAt(device, 'source', 'network') ?? '');
    const lack = !hostDevice && !isChecked && device.name !== 'disk' && onTarget(await lackOfDevice(context, device));
    if (lack)
      yield {
        message: `${lack.message}, which its ${describeDevice(device)} needs`,
        remedy: 'Provide that there, or remove the device with "virsh edit".',
      };
    const mac = device.name === 'interface' && macOf(device);
    const other = mac && (await domainsWithMac(context, mac)).find(({ domain }) => domain.uuid !== context.source.id);
    if (other)
      yield {
        message: `the domain "${other.domain.name}" on the target has its MAC ${mac}`,
        remedy: 'Give one of the two another mac first.',
      };
  }
}

async function* lacksOfMachine(
  context: Context,
  domain: DomainHandle,
  stored: Element,
): AsyncGenerator<Lack | undefined> {
  const { source, spec } = context;
  const platform = await lackOfPlatform(context, stored, spec);
  yield platform;
  const cpu = !platform && equal(spec.cpu, source.object.spec.cpu) && (await lackOfCpuModel(context, stored));
  if (cpu)
    yield { message: `the target cannot run its CPU model: ${cpu}`, remedy: 'Set cpu.model to one that it has.' };
  const loader = textAt(stored, 'os/loader');
  if (loader && (await lacksFile(context, loader)))
    yield {
      message: `the target lacks its firmware ${loader}, which its NVRAM belongs to`,
      remedy: 'Put a copy there.',
    };
  for (const { name } of (await snapshotsOf(source, domain)).filter(({ isExternal }) => isExternal))
    yield {
      message: `its external snapshot ${JSON.stringify(name)} cannot move`,
      remedy: `Give it up with "virsh snapshot-delete ${domain.name} --metadata". The disks move with their present contents.`,
    };
}

async function checkPlace(context: Context, stored: Element): Promise<void> {
  const { source } = context;
  await storesOf(source, stored);
  const other = await findByUuid(context, domains, source.id);
  // The plan first deletes an earlier copy, and its files with it.
  if (other && context.recorded().some(({ id, notes }) => (id ?? notes.uuid) === source.id)) return;
  if (other) throw new UserError(`the domain "${other.name}" on the target has its UUID`, 'Undefine that one first.');
  const copy = structuredClone(stored);
  await rehouse(source, context, copy, known(context.spec.name) ?? source.object.spec.name);
  await refuseIfTaken(context, copy);
}

async function refuseLosses(
  context: Context,
  domain: DomainHandle,
  definitions: readonly [Element, ...Element[]],
  files: readonly FileInUse[],
) {
  const lacks: (Lack | undefined)[] = [];
  for await (const lack of lacksOfMachine(context, domain, definitions[0])) lacks.push(lack);
  for (const xml of definitions) for await (const lack of lacksOfDevices(context, xml)) lacks.push(lack);
  for (const file of files) lacks.push(await lackOfFile(context.source, context, file));
  const found = distinct(lacks.filter((lack) => lack !== undefined));
  for (const lack of found) context.refuse({ path: ['provider'], ...lack });
  await reportingAt(context, ['provider'], () => checkPlace(context, definitions[0]));
  return found.length > 0;
}

async function liveCaveats(context: Context, running: Element): Promise<string[]> {
  const { migration_address, migration_tls = true } = context.client.migration;
  const way = migration_tls
    ? "over TLS, which needs QEMU's certificates on both hosts"
    : 'unencrypted, since migration_tls is off';
  return [
    `Its memory and disks go to ${migration_address} ${way}. If that fails, it runs on where it is.`,
    ...((await isBehindHost(context, running))
      ? ['It keeps its addresses, but its network ends at each host, so open connections break.']
      : []),
  ];
}

export async function assess(context: Context): Promise<MoveAssessment> {
  const { source, spec } = context;
  const refuse = (message: string, remedy: string) => context.refuse({ path: ['provider'], message, remedy });
  const domain = await findByUuid(source, domains, source.id);
  if (!domain) {
    refuse('it is no longer defined on its host', 'Apply with the former provider first, which defines it again.');
    return { impact: 'none' };
  }
  const journey = { source, spec, carriedIds: context.carried.map(({ id }) => id) };
  const stored = labelled(await readDefinition(source, domain), source.object);
  const xml = domain.id === -1 ? undefined : labelled(await readLive(source, domain), source.object);
  const definitions = xml ? ([stored, xml] as const) : ([stored] as const);
  const isRefused = await refuseLosses(
    context,
    domain,
    definitions,
    definitions.flatMap((one) => filesInUse(journey, one)),
  );
  const caveats = findAll(stored, 'devices/filesystem').map(
    (share) => `The files of its ${describeDevice(share)} are not copied. It shows the folder of the target.`,
  );
  if (await hasSavedMemory(source, domain))
    return { impact: 'restart', caveats: [...caveats, 'It is resumed from its saved memory, and shut down.'] };
  if (!xml || isRefused) return { impact: xml ? 'restart' : 'none', caveats };

  if (await hasLastingJob(context, domain)) {
    refuse('a job, such as a backup, is working on it', `Let that finish, or run "virsh domjobabort ${domain.name}".`);
    return { impact: 'restart' };
  }
  const obstacle =
    !context.cold && (await obstacleToMigration(context, { domain, xml, files: filesInUse(journey, xml) }));
  if (!context.cold && !obstacle) return { impact: 'live', caveats: await liveCaveats(context, xml) };
  for (const device of pluggedByHand(stored, xml))
    refuse(
      `a shutdown would drop its ${describeDevice(device)}, which was attached to the running machine only`,
      'Attach it with "--config" too, or detach it.',
    );
  return { impact: 'restart', caveats: [...caveats, ...(obstacle ? [`It cannot move live: ${obstacle}.`] : [])] };
}
