import { expect, test } from 'vitest';
import { virsh } from '../../../fixtures/labs/libvirt/witness.ts';
import { describeWithLabs } from '../../support/lab.ts';
import { twoHosts } from './domain-moves.ts';

await describeWithLabs(['libvirt', 'libvirt'], 'a domain on two hosts that do not reach each other', (a, b) => {
  test('it moves with its definition, NVRAM, TPM state and reservation', async () => {
    const scene = await twoHosts(a, b, { running: false, firmware: 'uefi', tpm: true });
    await scene.place('a').apply();
    await scene.makeFirmwareState('a');
    await virsh(a, 'desc vm --title "by hand"; attach-interface vm network net --model e1000 --config');
    // libvirt sorts the controllers as it reads a definition.
    const definition = async (lab) =>
      (await virsh(lab, 'dumpxml vm'))
        .replace(/token="[^"]+"|-[\da-f]{12}\./g, '')
        .split('\n')
        .sort();
    const [before, state, uuid] = [await definition(a), await scene.firmwareState('a'), await virsh(a, 'domuuid vm')];

    await scene.place('b').apply();
    await scene.expectOnlyOn('b', uuid);
    expect(await definition(b)).toEqual(before);
    expect(await scene.firmwareState('b')).toEqual({ ...state, nvram: 'our NVRAM' });
    expect(await scene.plan()).toEqual([]);
  });
});
