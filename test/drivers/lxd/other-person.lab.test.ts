import { lxd } from '../../../fixtures/other-person/lxd/scene.ts';
import { describeOtherPerson } from '../../support/other-person.ts';

await describeOtherPerson('lxd', lxd, [
  { actions: ['snapshot', 'attach disk', 'add settings', 'clone'], edit: 'restart', running: true, result: 'settled' },
  { actions: ['rename', 'attach NIC'], edit: 'same rename', result: 'settled' },
  { actions: ['volume snapshot', 'clone volume'], edit: 'grow', disk: 'data', result: 'settled' },
  { actions: ['move to another pool'], edit: 'grow', inlineRoot: false, result: 'settled' },
  { actions: ['rename volume'], edit: 'grow', disk: 'data', result: 'refused' },
  { actions: ['attach device'], edit: 'replace', result: 'refused' },
]);
