/** Apply evaluates the manifest as values come in. Here it first does so for `b`, before `b.serial` is known. */
import { expect, test } from 'vitest';
import { Model, ref } from '../../support/model.ts';

const late = ref('b.serial');
const call = (inputs: object, rest = {}) => ({ kind: 'module', source: 'm', name: undefined, inputs, ...rest });
const inner = { kind: 'model.chosen', name: 'c', for_each: ref('vars.v'), label: ref('each.value') };
const rule = { condition: ref('values(vars.v).all(x, x.startsWith("serial"))') };

test.each([
  ['each.value', { c: { for_each: { x: late }, label: ref('each.value') } }],
  ['a map in each.value', { c: { for_each: { x: { y: [late] } }, label: ref('each.value.y[0]') } }],
  ['a secret in each.value', { c: { for_each: { x: ref('sensitive(b.serial)') }, label: ref('each.value') } }],
  ['a resource in each.value', { c: { for_each: { x: ref('b') }, label: ref('each.value.serial') } }],
  ['the input of a module', { c: call({ v: { x: late } }) }],
  ['each.value of a module', { c: call({ v: { x: ref('each.value') } }, { for_each: { k: late } }) }],
  ['a field of another', { d: { for_each: { x: late }, secret: ref('each.value') }, c: { label: ref('d.x.secret') } }],
  ['a local that also gives a count', { c: { count: ref('size(locals.all)'), label: ref('locals.all[index]') } }],
  ['a template', { c: { for_each: { x: late }, label: ref('template("t")') } }],
  ['a condition', { c: { label: ref('b.serial != "" ? try(locals.all[0], "none") : null') } }],
])('a value that is learnt late arrives through %s', async (_, resources) => {
  const model = new Model()
    .write({ variables: { v: { validation: rule } }, resources: { c: inner } }, 'm/vmctl.yaml')
    .write(ref('each.value'), 't')
    .declare(
      { a: {}, b: { flavor: ref('a.serial') }, ...resources },
      { locals: { all: [late] }, outputs: { all: ref('locals.all') } },
    );
  for (const options of [{}, { replace: ['a'] }]) {
    await model.apply(options);
    const serial = `serial-${model.object('b').id}`;
    expect([model.object('c').values.label, await model.actions()]).toEqual([serial.toUpperCase(), []]);
    expect((await model.setting.store.read()).outputs.all?.value).toEqual([serial]);
  }
});
