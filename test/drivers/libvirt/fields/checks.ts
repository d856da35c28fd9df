import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { virsh } from '../../../../fixtures/labs/libvirt/witness.ts';
import { run } from '../../../../fixtures/process.ts';
import type { Witness } from '../../../support/conformance.ts';

export const POWER = { off: { running: false }, on: { running: true } };

export const without = (pattern: RegExp) => new RegExp(`^(?![\\s\\S]*(${pattern.source}))`);

/** `command` is a line for virsh, in which ID stands for the subject. */
export const prints =
  (command: string, ...patterns: RegExp[]): Witness =>
  async (lab, id) => {
    const text = await virsh(lab, command.replaceAll('ID', id));
    for (const pattern of patterns) expect(text).toMatch(pattern);
    return text;
  };

/** Checks that the XML which `command` prints matches these patterns, and passes libvirt's own schema. */
export const defines =
  (command: string) =>
  (...patterns: RegExp[]): Witness =>
  async (lab, ...rest) => {
    writeFileSync(join(lab.directory, 'dump.xml'), String(await prints(command, ...patterns)(lab, ...rest)));
    await run('virt-xml-validate', [join(lab.directory, 'dump.xml')]);
  };

export const all =
  (...witnesses: Witness[]): Witness =>
  async (...args) => {
    for (const witness of witnesses) await witness(...args);
  };
