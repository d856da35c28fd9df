/** The conformance samples with a marker that only the subject's own disks can hold, since kept disks have it too. */
import { disksWith } from '../../../fixtures/labs/ovirt/guest.ts';
import { MACS } from './by-hand.ts';
import { disksOfVm, samples, vmWithOwnDisks } from './samples.ts';

function withOwnMarker(sample, disksOf) {
  async function holds(lab, id, text) {
    const disks = await disksOf(lab, id);
    return disks.length > 0 && disks.every((disk) => disksWith(lab, text).includes(disk));
  }
  return { ...sample, marker: { ...sample.marker, holds } };
}

const sampleOf = (kind) => samples.find((one) => one.kind === kind);

export const thinVm = withOwnMarker(sampleOf('ovirt.vm'), disksOfVm);
const toRelease = { interfaces: [{ network: '${{ network }}', mac: MACS[0] }], high_availability: {} };
export const vmOnOwnDisks = withOwnMarker(
  { ...vmWithOwnDisks, fields: { ...vmWithOwnDisks.fields, ...toRelease } },
  disksOfVm,
);
export const volume = withOwnMarker(sampleOf('ovirt.disk'), (_, id) => [id]);
