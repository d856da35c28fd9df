import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import * as z from 'zod';
import { REPOSITORY } from '../../../fixtures/project.ts';
import { KINDS } from '../../../src/drivers/libvirt/kinds/index.ts';
import { guestFields } from '../../../src/toolkit/machine/fields.ts';
import { fieldsWithoutCase } from '../../support/field-conformance.ts';
import { FIELD_SAMPLES } from './fields/samples.ts';

const sampleOf = (name: string) => FIELD_SAMPLES.find(({ kind }) => kind === name);
/** All drivers share the guest fields, and test/toolkit/machine covers what is inside them. */
const isInsideGuestField = (path: string) => Object.keys(guestFields).some((field) => path.startsWith(`${field}.`));

test.each(KINDS.filter(({ meta }) => !meta.partOnly))('each field of $meta.name has a conformance case', (kind) => {
  expect(
    fieldsWithoutCase(kind.meta.schema, sampleOf(kind.meta.name)).filter((path) => !isInsideGuestField(path)),
  ).toEqual([]);
});

test('a new field is noticed, also inside a list', () => {
  const schema = z.object({ name: z.string(), fresh: z.string(), dns_hosts: z.array(z.object({ ttl: z.int() })) });
  expect(fieldsWithoutCase(schema, sampleOf('libvirt.network'))).toEqual(['fresh', 'dns_hosts.ttl']);
});

test('the manual lists exactly the cases that the lab cannot start', () => {
  const manual = readFileSync(join(REPOSITORY, 'docs', 'libvirt.md'), 'utf8');
  const table = /\| Only defined.*\n.*\n((?:\|.*\n)+)/.exec(manual)?.[1] ?? '';
  const rows = FIELD_SAMPLES.flatMap(({ cases }) =>
    cases.flatMap(({ title, lacks }) => (lacks ? `| ${title} | ${lacks} |` : [])),
  );
  expect(table.trim().split('\n')).toEqual(rows);
});
