import { libvirt } from '../../../fixtures/other-person/libvirt/scene.ts';
import { describeOtherPerson } from '../../support/other-person.ts';

await describeOtherPerson('libvirt', libvirt, [
  { actions: ['external snapshot', 'attach disk', 'clone'], edit: 'restart', running: true, result: 'settled' },
  { actions: ['overlay without metadata', 'add settings'], edit: 'grow', disk: 'data', result: 'settled' },
  { actions: ['block copy to another pool', 'rename'], edit: 'same rename', result: 'settled' },
  { actions: ['add settings'], edit: 'drop disk', disk: 'data', result: 'settled' },
  { actions: ['internal snapshot', 'attach NIC'], edit: 'replace', inlineRoot: false, result: 'refused' },
]);
