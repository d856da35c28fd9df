import * as z from 'zod';
import { ipAddress, reference, textLike } from '../../../../../sdk/index.ts';
import { parseAddress, parseSubnet } from '../../../../../util/cidr.ts';
import { objectName } from '../../shared/fields.ts';
import { description, enabled } from '../fields.ts';

const mac = textLike(/^[\da-f]{2}(:[\da-f]{2}){5}$/i, 'Write it like fa:16:3e:00:00:01.');

const fixedIp = z.strictObject({
  subnet: reference('openstack.subnet').optional().describe('The subnet to take an address from.'),
  address: ipAddress.optional().describe('The address to take.'),
});

const addressPair = z.strictObject({
  address: z
    .string()
    .refine((text) => parseAddress(text) ?? parseSubnet(text), { message: 'is not an address or a subnet' })
    .describe('An address, or a subnet such as 10.233.0.0/18.'),
  mac: mac.optional().describe("Defaults to the port's own."),
});

export const schema = z.strictObject({
  name: objectName.optional(),
  description,
  enabled,
  network: reference('openstack.network').describe('The network that it is on.'),
  fixed_ips: z
    .array(fixedIp)
    .optional()
    .describe('Its addresses. By default the cloud chooses. [] means none, on purpose.'),
  mac: mac.optional().describe('Its MAC address. By default the cloud chooses.'),
  port_security: z
    .boolean()
    .optional()
    .describe("Whether it has security groups and spoofing protection. Defaults to the network's setting."),
  security_groups: z
    .array(reference('openstack.security_group'))
    .optional()
    .describe("Defaults to the project's default group."),
  allowed_address_pairs: z
    .array(addressPair)
    .optional()
    .describe('Other addresses that it may send from. Left alone when unset.'),
  vnic_type: z.string().optional().describe('How it is plugged in, such as normal or direct.'),
  floating_ip: reference('openstack.floating_ip')
    .optional()
    .describe('A floating IP to bind, such as an existing one by its address. It outlives the port.'),
});

export type Spec = z.output<typeof schema> & { has_address?: boolean };
