import type { Command } from 'commander';
import { withJson, withVariables } from '../options.ts';
import { add } from './command.ts';

export function addDoctorCommand(program: Command): void {
  const load = async () => (await import('../commands/doctor.ts')).doctor;
  withJson(withVariables(add(program, 'doctor', 'test each connection, and say what to fix', 'doctor', load)));
}
