/** What a domain would lose by a move, or would lack on the target. */
import { known } from '../../../../../sdk/index.ts';
import { HostError, UserError } from '../../../../../util/errors.ts';
import { distinct, equal } from '../../../../../util/json.ts';
import { attributeAt, type Element, find, textAt } from '../../../../../util/xml.ts';
import { unlessMissing } from '../../../api/rpc/errors.ts';
import { connection, type DomainHandle, domains } from '../../../api/rpc/procedures.ts';
import { type Lack, lacksFile } from '../../shared/host-lacks.ts';
import { findByUuid } from '../../shared/lookup.ts';
import { domainsWithMac } from '../../shared/usage.ts';
import { lackOfDevice } from '../checks/start.ts';
import { snapshotsOf } from '../storage/extras.ts';
import { describeDevice, identityOf, macOf } from '../xml/identity.ts';
import type { DomainAssessContext as Context } from './contexts.ts';
import { rehouse, wantedNetworks } from './definition.ts';
import { refuseIfTaken, storesOf } from './firmware-state.ts';
import { lackOfFile } from './foreign-files.ts';
import { filesInUse, type Journey } from './media.ts';
import { lackOfCpuModel, lackOfPlatform } from './platform.ts';
import { uuidIsTaken } from './spare.ts';

type Lacks = AsyncGenerator<Lack | undefined>;

const descendants = (parent: Element): Element[] => parent.children.flatMap((child) => [child, ...descendants(child)]);

/** The filters and secrets that a device names. */
async function* lacksOfNames({ client }: Context, device: Element): Lacks {
  const lack = async (call: Promise<void>, what: string, command: string) =>
    (await unlessMissing(call.then(() => true)))
      ? undefined
      : {
          message: `the target lacks the ${what} of its ${describeDevice(device)}`,
          remedy: `Define it there with "virsh ${command}".`,
        };
  for (const { name, attributes } of descendants(device)) {
    const filter = name === 'filterref' && attributes.filter;
    const secret = name === 'secret' ? attributes.uuid : name === 'encryption' && attributes.secret;
    if (filter)
      yield lack(client.call(connection.filterByName, filter), `network filter "${filter}"`, 'nwfilter-define');
    if (secret) yield lack(client.call(connection.secretByUuid, secret), `secret ${secret}`, 'secret-define');
  }
}

async function* lacksOfDevice(context: Context, device: Element, networks: readonly unknown[]): Lacks {
  const { spec, source } = context;
  const identity = identityOf(device);
  if (device.name === 'hostdev' || device.attributes.type === 'hostdev') {
    const isDropped = identity && ![known(spec.pci_devices), known(spec.usb_devices)].flat().includes(identity.name);
    if (isDropped) return;
    const remedy = 'Remove it for the move, and add one of the target afterwards.';
    return yield { message: `its ${describeDevice(device)} is hardware of this host`, remedy };
  }
  yield* lacksOfNames(context, device);
  // The domain's `check` covers the devices and networks of the manifest, and `lackOfFile` the disks.
  const isCovered =
    identity || device.name === 'disk' || networks.includes(attributeAt(device, 'source', 'network') ?? '');
  const lack = !isCovered && (await lackOfDevice(context, device));
  if (lack)
    yield {
      message: `${lack.message.replace('the host', 'the target')}, which its ${describeDevice(device)} needs`,
      remedy: 'Provide that there, or remove the device with "virsh edit".',
    };
  const mac = device.name === 'interface' && macOf(device);
  const other = mac && (await domainsWithMac(context, mac)).find(({ domain }) => domain.uuid !== source.id);
  if (other)
    yield {
      message: `the domain "${other.domain.name}" on the target has its MAC ${mac}`,
      remedy: 'Give one of the two another mac first.',
    };
}

async function* lacksOfDefinition(context: Context, journey: Journey, xml: Element): Lacks {
  const loader = textAt(xml, 'os/loader');
  if (loader && (await lacksFile(context, loader)))
    yield {
      message: `the target lacks its firmware ${loader}, which its NVRAM belongs to`,
      remedy: 'Put a copy there.',
    };
  const networks = wantedNetworks(xml, context.spec).map(({ name }) => name);
  for (const device of find(xml, 'devices')?.children ?? []) yield* lacksOfDevice(context, device, networks);
  for (const file of filesInUse(journey, xml)) yield lackOfFile(context.source, context, file);
}

/** Throws if its UUID, NVRAM or TPM state has no place on the target. */
async function checkPlace(context: Context, stored: Element): Promise<void> {
  const { source } = context;
  await storesOf(source, stored);
  const other = await findByUuid(context, domains, source.id);
  // The plan first deletes an earlier copy, and its files with it.
  if (other && context.recorded().some(({ id, notes }) => (id ?? notes.uuid) === source.id)) return;
  if (other) throw uuidIsTaken(other);
  const copy = structuredClone(stored);
  await rehouse(source, context, copy, known(context.spec.name) ?? source.object.spec.name);
  await refuseIfTaken(context, copy);
}

async function* lacksOfMachine(context: Context, domain: DomainHandle, stored: Element): Lacks {
  const { source, spec } = context;
  const platform = await lackOfPlatform(context, stored, spec);
  yield platform;
  const cpu = !platform && equal(spec.cpu, source.object.spec.cpu) && (await lackOfCpuModel(source, context, stored));
  if (cpu)
    yield { message: `the target cannot run its CPU model: ${cpu}`, remedy: 'Set cpu.model to one that it has.' };
  for (const { name } of (await snapshotsOf(source, domain)).filter(({ isExternal }) => isExternal))
    yield {
      message: `its external snapshot ${JSON.stringify(name)} cannot move`,
      remedy: `Give it up with "virsh snapshot-delete ${domain.name} --metadata". The disks move with their present contents.`,
    };
  try {
    await checkPlace(context, stored);
  } catch (error) {
    if (!(error instanceof UserError) || error instanceof HostError) throw error;
    yield { message: error.message, remedy: error.remedy ?? '' };
  }
}

export async function refusalsOf(
  context: Context,
  journey: Journey,
  domain: DomainHandle,
  stored: Element,
  running: Element | undefined,
): Promise<Lack[]> {
  const lacks: Lack[] = [];
  const definitions = running ? [stored, running] : [stored];
  for (const each of [
    lacksOfMachine(context, domain, stored),
    ...definitions.map((xml) => lacksOfDefinition(context, journey, xml)),
  ])
    for await (const lack of each) if (lack) lacks.push(lack);
  return distinct(lacks);
}
