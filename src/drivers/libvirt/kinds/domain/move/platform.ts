/** Whether the target can run a domain's machine type and CPU. */
import type { Planned } from '../../../../../sdk/index.ts';
import { equal } from '../../../../../util/json.ts';
import { attributeAt, type Element, find, findAll, serialise, textAt } from '../../../../../util/xml.ts';
import { CODE, LibvirtError, unlessRefused } from '../../../api/rpc/errors.ts';
import { connection } from '../../../api/rpc/procedures.ts';
import type { Lack } from '../../shared/host-lacks.ts';
import type { Host } from '../../shared/lookup.ts';
import type { DomainSpec } from '../schema.ts';
import { hasImpliedNvram } from '../trash/nvram.ts';
import { chipsetOf, choosePlatform, domainCapsOf, type Platform, platformIn, Unavailable } from '../xml/platform.ts';

const SAY_WHAT_IS_MISSING = 1;

/** The fields in which the manifest asks for another platform than the definition has. */
export function platformChanges(xml: Element, spec: Planned<DomainSpec>): ('machine' | 'accelerator')[] {
  const { machine, accelerator } = platformIn(xml);
  const present = { machine: [machine, chipsetOf(machine)], accelerator: [accelerator] };
  return (['machine', 'accelerator'] as const).filter(
    (field) => spec[field] !== undefined && !present[field].some((value) => value === spec[field]),
  );
}

/** The domain's `check` covers what the manifest changes. */
export async function lackOfPlatform(target: Host, xml: Element, spec: Planned<DomainSpec>): Promise<Lack | undefined> {
  const changed = Object.fromEntries(platformChanges(xml, spec).map((field) => [field, undefined]));
  const platform = { ...platformIn(xml), ...changed } as Pick<DomainSpec, keyof Platform>;
  try {
    await choosePlatform(target, platform);
    return undefined;
  } catch (error) {
    if (!(error instanceof Unavailable)) throw error;
    const change = `Or set ${error.field} to one that the target has, which the guest takes as new hardware.`;
    const remedy = error.field === 'arch' ? error.remedy : `Install a QEMU there that has it. ${change}`;
    return { message: error.message.replace('the host', 'the target'), remedy: remedy ?? '' };
  }
}

/** What a host lacks for a named model. Undefined also if libvirt cannot compare on this architecture. */
export async function missingForCpu({ client }: Host, xml: Element): Promise<string | undefined> {
  const cpu = find(xml, 'cpu');
  const { mode = 'custom', check } = cpu?.attributes ?? {};
  if (!cpu || !textAt(cpu, 'model') || mode !== 'custom' || check === 'none') return undefined;
  const { arch, machine, accelerator: type } = platformIn(xml);
  const query = { emulator: undefined, arch, machine, type, xml: serialise(cpu), flags: SAY_WHAT_IS_MISSING };
  try {
    await client.call(connection.compareCpu, query);
  } catch (error) {
    if (!(error instanceof LibvirtError)) throw error;
    if (error.code === CODE.otherCpu) return error.message.replace(/^libvirt: /, '');
  }
  return undefined;
}

/** The comparison is stricter than a start, so only what the source does not lack as well counts. */
export async function lackOfCpuModel(source: Host, target: Host, xml: Element): Promise<string | undefined> {
  const missing = await missingForCpu(target, xml);
  return missing === (await missingForCpu(source, xml)) ? undefined : missing;
}

/** Before libvirt 9.2, the definition of a stopped domain does not say which firmware the host picks for it. */
export async function mayGetOtherFirmware(source: Host, target: Host, xml: Element): Promise<boolean> {
  if (!hasImpliedNvram(xml)) return false;
  const offered = async (host: Host) =>
    findAll(await unlessRefused(domainCapsOf(host, platformIn(xml))), 'os/loader/value');
  return !equal(await offered(source), await offered(target));
}

/** The model and the features of the best CPU that a host offers. */
async function bestCpuOf(host: Host, platform: Platform): Promise<string[]> {
  const modes = findAll(await domainCapsOf(host, platform), 'cpu/mode');
  const offered = modes.find(({ attributes }) => attributes.name === 'host-model')?.children;
  const parts = offered?.length
    ? offered
    : findAll(await host.client.capabilities(), 'host/cpu').flatMap(({ children }) => children);
  return parts
    .flatMap(({ name, text, attributes }) =>
      /^(model|vendor|feature)$/.test(name) ? `${name} ${text} ${attributes.name} ${attributes.policy}` : [],
    )
    .sort();
}

/** Why the CPU of a running guest would not be the same on the target. */
export async function cpuObstacle(source: Host, target: Host, running: Element): Promise<string | undefined> {
  const mode = attributeAt(running, 'cpu', 'mode');
  if (mode !== 'host-passthrough' && mode !== 'maximum') return lackOfCpuModel(source, target, running);
  const platform = platformIn(running);
  if (equal(await bestCpuOf(source, platform), await bestCpuOf(target, platform))) return undefined;
  return `its CPU is ${mode}, and the CPUs of the hosts differ. A cpu.model that both have would allow it`;
}
