import fc from 'fast-check';
import { expect, test } from 'vitest';
import type { ObjectRow } from '../../src/state/backend.ts';
import type { Edge, StoredObject } from '../../src/state/records.ts';
import { Codec } from '../../src/state/secrets/codec.ts';
import { emptyDump } from '../../src/state/writer.ts';
import { edgesTo, record } from './store-suite.ts';

/** A backend's table, with the codec in front of it. */
class Table {
  readonly rows = new Map<string, ObjectRow>();
  private readonly codec = new Codec();
  lists = this.decode().lists;

  decode() {
    return this.codec.decode({ ...emptyDump('', this.codec), objects: [...this.rows.values()] });
  }

  startRun() {
    this.lists = this.decode().lists;
  }

  write(put: StoredObject[], remove: string[] = []) {
    const batch = this.codec.rows(put, remove, this.lists);
    for (const key of batch.remove) this.rows.delete(key);
    for (const row of batch.put) this.rows.set(row.key, row);
  }

  get bytes() {
    return [...this.rows.values()].reduce((sum, row) => sum + row.record.length, 0);
  }
}

test('every record is read back as written, and no list outlives its users', () => {
  const [group, many] = [edgesTo('a', 40), edgesTo('many', 5001)];
  const variants = [
    group,
    edgesTo('b', 40),
    group.map(({ address }) => ({ address })),
    group.map(({ key }) => ({ address: 'moved', key })),
  ];
  const piece = fc
    .tuple(fc.constantFrom(...variants), fc.nat(20), fc.nat(40))
    .map(([edges, start, length]): Edge[] => edges.slice(start, start + length));
  const edges = fc.array(piece, { maxLength: 4 }).map((pieces) => pieces.flat());
  const change = fc.record({
    key: fc.constantFrom('p', 'q', 'r', 's'),
    edges: fc.option(edges),
    ownerEdges: fc.option(edges, { freq: 2 }),
    newRun: fc.boolean(),
    isLarge: fc.constantFrom(true, true, true, false),
  });
  const history = fc.property(fc.array(change, { maxLength: 30, size: 'max' }), (changes) => {
    const [table, written] = [new Table(), new Map<string, StoredObject>()];
    for (const { key, edges, ownerEdges, newRun, isLarge } of changes) {
      if (newRun) table.startRun();
      table.lists.count({ key: 'rest of the state', edges: isLarge ? many : [] });
      const formerOwner = ownerEdges ? [record('owner', { edges: ownerEdges })] : undefined;
      const object = edges && record(key, { edges, formerOwner });
      if (object) written.set(key, object);
      else written.delete(key);
      table.write(object ? [object] : [], object ? [] : [key]);
      expect(table.decode().snapshot.objects).toEqual([...written.values()]);
    }
    table.write([], [...written.keys()]);
    expect(table.rows.size).toBe(0);
  });
  fc.assert(history, { seed: 1, numRuns: 100 });
});

const [a, z] = [edgesTo('a', 500), edgesTo('z', 100)];

test.each<[string, (index: number) => Edge[]]>([
  ['the group', () => a],
  ['the group and edges of its own', (index) => [...edgesTo(`p${index}`, 2), ...a, { address: `q${index}` }]],
  ['all members but one', (index) => a.filter((_, at) => at !== index)],
  ['the members before it', (index) => a.slice(0, index)],
  ['a second group too', () => [...a, ...z]],
  ['a group with every tenth member replaced', () => a.map((edge, at) => (at % 10 ? edge : { ...edge, key: 'new' }))],
  ['a group with every tenth member gone', () => a.filter((_, at) => at % 10)],
])('500 dependents of a group of 500 stay small once each depends on %s', (_, edgesOf) => {
  const table = new Table();
  for (const edges of [() => a, edgesOf]) {
    table.startRun();
    for (let index = 0; index < 500; index++) table.write([record(`b${index}`, { edges: edges(index) })]);
  }
  // With its own copy of the edges, each would take 20,000 bytes.
  expect(table.bytes / 500).toBeLessThan(1000);
});
